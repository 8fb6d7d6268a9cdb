# One hub, with its log on a volume. It needs a secret first:
#   kubectl create secret generic freshet --from-literal=FRESHET_ADMIN_TOKEN=$(openssl rand -hex 20)
apiVersion: v1
kind: ConfigMap
metadata: {name: freshet}
data:
  freshet.yaml: |
    listen: 0.0.0.0:7400
    data: /data/hub
    log_budget: 10GiB
---
apiVersion: v1
kind: Service
metadata: {name: freshet}
spec:
  selector: {app: freshet}
  ports: [{name: http, port: 7400}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: freshet}
spec:
  serviceName: freshet
  # More than one would be separate hubs, unless the file makes them a cluster: see docs/cluster.md.
  replicas: 1
  selector: {matchLabels: {app: freshet}}
  template:
    metadata: {labels: {app: freshet}}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: freshet
          image: freshet:latest # the one that you built from the Dockerfile and pushed
          imagePullPolicy: IfNotPresent
          args: [serve, --config, /etc/freshet/freshet.yaml]
          envFrom: [{secretRef: {name: freshet}}]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          ports: [{name: http, containerPort: 7400}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/freshet, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: freshet}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
