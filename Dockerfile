FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /image/freshet \
      -ldflags "-s -w -X $(go list -m)/internal/cli.release=$VERSION" ./cmd/freshet \
    && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /image/freshet /usr/local/bin/freshet
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
VOLUME /data
EXPOSE 7400
ENTRYPOINT ["/usr/local/bin/freshet"]
# Off loopback the hub starts only with a token: pass FRESHET_ADMIN_TOKEN.
CMD ["serve", "--data", "/data", "--listen", "0.0.0.0:7400"]
