openapi: 3.0.3
info:
  title: Freshet
  version: "1"
  description: >-
    Load typed data, keep it, query it and watch it. A key in a path is percent-decoded once, and its slashes may be
    written plainly. Every error is a problem document with a stable code. An unknown parameter or member is an error.
  license: {name: Apache-2.0}
security: [{token: []}]
paths:
  /v1/keys/{key}:
    parameters: [{$ref: "#/components/parameters/key"}]
    get:
      operationId: get
      summary: Read a key's value, or query the keys of an expression
      description: Every parameter but after applies only to an expression, which is answered as GET /v1/query is.
      parameters:
        - {name: after, in: query, description: Wait until this position is readable., schema: {type: string}}
        - {$ref: "#/components/parameters/queryFilter"}
        - {$ref: "#/components/parameters/queryGroupBy"}
        - {$ref: "#/components/parameters/querySelect"}
        - {$ref: "#/components/parameters/queryHaving"}
        - {$ref: "#/components/parameters/querySort"}
        - {$ref: "#/components/parameters/queryFields"}
        - {$ref: "#/components/parameters/queryCount"}
        - {$ref: "#/components/parameters/queryAt"}
        - {$ref: "#/components/parameters/querySince"}
        - {$ref: "#/components/parameters/queryUntil"}
        - {$ref: "#/components/parameters/queryLimit"}
        - {$ref: "#/components/parameters/queryToken"}
        - {$ref: "#/components/parameters/queryStorage"}
        - {$ref: "#/components/parameters/queryExplain"}
        - {$ref: "#/components/parameters/queryFormat"}
        - {name: If-None-Match, in: header, schema: {type: string}}
      responses:
        "200":
          description: The value as it was written, or for an expression the query's answer.
          headers:
            ETag: {description: The version., schema: {type: string}}
            Freshet-Expires: {description: When the value expires., schema: {type: string, format: date-time}}
          content: {"*/*": {}}
        "304": {description: The key still has that version.}
        default: {$ref: "#/components/responses/problem"}
    put:
      operationId: put
      summary: Store a value
      parameters:
        - {name: ttl, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {$ref: "#/components/parameters/wildcard"}
        - {$ref: "#/components/parameters/wildcardFilter"}
        - {$ref: "#/components/parameters/dryRun"}
        - {$ref: "#/components/parameters/ifMatch"}
        - {$ref: "#/components/parameters/ifNoneMatch"}
        - {$ref: "#/components/parameters/idempotencyKey"}
      requestBody: {description: Any bytes up to 4 MiB., content: {"*/*": {}}}
      responses:
        "200": {$ref: "#/components/responses/readable"}
        "202": {$ref: "#/components/responses/logged"}
        default: {$ref: "#/components/responses/problem"}
    delete:
      operationId: delete
      summary: Delete a key
      parameters:
        - {$ref: "#/components/parameters/wildcard"}
        - {$ref: "#/components/parameters/wildcardFilter"}
        - {$ref: "#/components/parameters/dryRun"}
        - {$ref: "#/components/parameters/ifMatch"}
        - {$ref: "#/components/parameters/ifNoneMatch"}
        - {$ref: "#/components/parameters/idempotencyKey"}
      responses:
        "200": {$ref: "#/components/responses/readable"}
        "202": {$ref: "#/components/responses/logged"}
        default: {$ref: "#/components/responses/problem"}
  /v1/commit:
    post:
      operationId: commit
      summary: Write several changes atomically
      parameters: [{$ref: "#/components/parameters/idempotencyKey"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Commit"}}}}
      responses:
        "200": {$ref: "#/components/responses/readable"}
        "202": {$ref: "#/components/responses/logged"}
        default: {$ref: "#/components/responses/problem"}
  /v1/commits:
    post:
      operationId: commitAll
      summary: Log commits in order, with one sync
      description: The commits may have no conditions. The limits of one commit apply to the batch as a whole.
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, required: [commits], properties: {commits: {type: array, items: {$ref: "#/components/schemas/Commit"}}}}
      responses:
        "202":
          description: The first count commits are durable. If some remain, the next one was refused permanently, and refused says why.
          content:
            application/json:
              schema: {type: object, additionalProperties: false, required: [count], properties: {count: {type: integer}, hub: {type: string, description: The id of the hub that answers.}, refused: {$ref: "#/components/schemas/Problem"}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/watch/{key}:
    parameters: [{$ref: "#/components/parameters/key"}]
    get:
      operationId: watch
      summary: Follow the changes of an expression
      parameters:
        - {name: from, in: query, description: "now, snapshot, start, an RFC 3339 time or a position.", schema: {type: string, default: now}}
        - {name: filter, in: query, schema: {type: string}}
        - {name: whole, in: query, description: Refuses a token that may read only some of the keys., schema: {type: boolean}}
        - {name: Last-Event-ID, in: header, description: A position to resume after. It overrides from., schema: {type: string}}
      responses:
        "200":
          description: Server-sent events. The data of "commit" is an Event, and that of "error" a Problem. "ready" ends a snapshot.
          content: {text/event-stream: {}}
        default: {$ref: "#/components/responses/problem"}
  /v1/tokens:
    get:
      operationId: listTokens
      summary: List the tokens
      responses:
        "200":
          description: The tokens that cover only keys of which the caller is an admin.
          content: {application/json: {schema: {type: object, required: [tokens], properties: {tokens: {type: array, items: {$ref: "#/components/schemas/Token"}}}}}}
        default: {$ref: "#/components/responses/problem"}
    post:
      operationId: createToken
      summary: Create a token
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
      responses:
        "200": {description: "The token with its secret, which is never shown again.", content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/tokens/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    delete:
      operationId: revokeToken
      summary: Revoke a token, and end its open watches and uploads
      responses:
        "204": {description: The token is revoked.}
        default: {$ref: "#/components/responses/problem"}
  /v1/tokens/{name}/resume:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: resumeToken
      summary: Resume a token that a restored or copied hub has suspended
      responses:
        "200": {description: The token works again with its old secret., content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/status:
    get:
      operationId: status
      summary: Read the state of the log, storages, streams, sources and sinks
      responses:
        "200": {description: The parts of the status that the token may see., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/problem"}
  /metrics:
    get:
      operationId: metrics
      summary: Read the Prometheus metrics
      responses:
        "200": {description: The metrics that the token may see., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/problem"}
  /debug/pprof/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: profile
      summary: Take one of Go's profiles, as an admin of every key
      responses:
        "200": {description: The profile., content: {"*/*": {}}}
        default: {$ref: "#/components/responses/problem"}
  /healthz:
    get:
      operationId: live
      summary: Check that the process is running
      security: []
      responses:
        "200": {$ref: "#/components/responses/ok"}
        default: {$ref: "#/components/responses/problem"}
  /readyz:
    get:
      operationId: ready
      summary: Check that the log accepts writes and some storage serves reads
      security: []
      responses:
        "200": {$ref: "#/components/responses/ok"}
        default: {$ref: "#/components/responses/problem"}
  /v1/openapi.json:
    get:
      operationId: openAPI
      summary: Read this document
      security: []
      responses:
        "200": {description: This document., content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/problem"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: A token is required once the hub has any.}
  parameters:
    key: {name: key, in: path, required: true, description: A key or a key expression., schema: {type: string, maxLength: 512}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    wildcard: {name: wildcard, in: query, description: Write every key of the expression that has a value., schema: {type: boolean}}
    wildcardFilter: {name: filter, in: query, description: Limits a wildcard to the keys whose values pass this filter., schema: {type: string}}
    dryRun: {name: dry_run, in: query, description: Only count what would change., schema: {type: boolean}}
    ifMatch: {name: If-Match, in: header, description: "The version that the key must have, or * for any.", schema: {type: string}}
    ifNoneMatch: {name: If-None-Match, in: header, description: The key must have no value., schema: {type: string, enum: ["*"]}}
    idempotencyKey: {name: Idempotency-Key, in: header, description: An id that makes it safe to repeat the request., schema: {type: string, maxLength: 256}}
    encoding: {name: Content-Encoding, in: header, schema: {type: string, enum: [gzip, zstd]}}
    reading: {name: reading, in: query, description: Overrides the stream's options., style: form, explode: true, schema: {$ref: "#/components/schemas/Reading"}}
  requestBodies:
    records:
      description: Any number of records. Add "; delimited=true" to the Protobuf type for a sequence of length-prefixed messages.
      content: {text/csv: {}, text/tab-separated-values: {}, application/json: {}, application/x-ndjson: {}, application/x-protobuf: {}}
  responses:
    problem:
      description: An error. After status 429 or 503 the request had no effect, apart from a partly loaded upload, and may be repeated.
      headers: {Retry-After: {schema: {type: integer}}}
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    readable:
      description: The write is durable, and every later read sees it.
      content: {application/json: {schema: {oneOf: [{$ref: "#/components/schemas/Receipt"}, {$ref: "#/components/schemas/Wildcard"}]}}}
    logged: {description: "The write is durable, but the storage that serves its keys has not confirmed it yet.", content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
    stream: {description: The stream., content: {application/json: {schema: {$ref: "#/components/schemas/Stream"}}}}
    storage: {description: The storage., content: {application/json: {schema: {$ref: "#/components/schemas/Storage"}}}}
    ok: {description: The check passed., content: {application/json: {schema: {type: object, required: [status], properties: {status: {type: string}}}}}}
    retry:
      description: The outcome for the rejected records.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [accepted, superseded, dropped, rejected, errors]
            properties: {accepted: {type: integer}, superseded: {type: integer}, dropped: {type: integer}, filtered: {type: integer}, rejected: {type: integer}, errors: {$ref: "#/components/schemas/RecordErrors"}}
  schemas:
    Any: {nullable: true, description: Any JSON value.}
    Texts: {type: array, items: {type: string}}
    Duration: {type: string, example: 30s}
    Version: {type: string, pattern: "^[0-9a-f]{24}$"}
    Problem:
      type: object
      additionalProperties: false
      required: [title, status, code, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        key: {type: string}
        upload: {$ref: "#/components/schemas/Upload"}
        code:
          type: string
          enum: [invalid, limit_exceeded, too_large, unauthenticated, forbidden, not_found, method_not_allowed, slow_client, conflict,
            position_gone, condition_failed, unsupported_format, unreadable, ambiguous, overloaded, unavailable, log_full, disk_full,
            deadline_exceeded, outcome_unknown, internal]
    Receipt:
      type: object
      additionalProperties: false
      required: [version, position]
      properties: {version: {$ref: "#/components/schemas/Version"}, versions: {type: array, items: {$ref: "#/components/schemas/Version"}}, position: {type: string}}
    Wildcard:
      type: object
      additionalProperties: false
      required: [count]
      properties: {count: {type: integer}, version: {$ref: "#/components/schemas/Version"}, position: {type: string}}
    Commit:
      type: object
      additionalProperties: false
      required: [changes]
      properties:
        id: {type: string, maxLength: 256}
        source: {type: string, maxLength: 256}
        attributes: {type: object, additionalProperties: {type: string}}
        changes:
          type: array
          description: The list may be empty only if the commit has the attribute request_end.
          maxItems: 100000
          items:
            type: object
            additionalProperties: false
            required: [op, key]
            properties:
              op: {type: string, enum: [put, delete]}
              key: {type: string}
              value: {$ref: "#/components/schemas/Any"}
              value_base64: {type: string, format: byte}
              content_type: {type: string}
              before: {$ref: "#/components/schemas/Any"}
              before_base64: {type: string, format: byte}
              ttl: {$ref: "#/components/schemas/Duration"}
              if_version: {type: string, description: "A version, * for any, or empty for absent."}
    Event:
      type: object
      additionalProperties: false
      required: [changes]
      properties:
        id: {type: string}
        source: {type: string}
        attributes: {type: object, additionalProperties: {type: string}}
        changes:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [op, key, version]
            properties:
              op: {type: string, enum: [put, delete, expire, leave]}
              key: {type: string}
              version: {$ref: "#/components/schemas/Version"}
              value: {$ref: "#/components/schemas/Any"}
              value_base64: {type: string, format: byte}
              raw_base64: {type: string, format: byte}
              content_type: {type: string}
              before: {$ref: "#/components/schemas/Any"}
              before_base64: {type: string, format: byte}
    Status:
      type: object
      additionalProperties: false
      required: [ready, log, storages, streams, views, sources, sinks]
      properties:
        ready: {type: boolean}
        log:
          type: object
          additionalProperties: false
          properties: {start: {type: string}, head: {type: string}, commits: {type: integer}, bytes: {type: integer}, budget_bytes: {type: integer}, refusing: {type: string}}
        storages: {type: array, items: {$ref: "#/components/schemas/Storage"}}
        column_cache:
          type: object
          description: The column cache of the node that served this request. Only an admin of the hub gets it, and only once a query has used the cache.
          additionalProperties: false
          properties:
            tables: {type: integer}
            columns: {type: integer}
            memory_bytes: {type: integer}
            memory_limit_bytes: {type: integer}
            disk_bytes: {type: integer}
            disk_limit_bytes: {type: integer}
            hits: {type: integer, description: Scans that waited for no build.}
            builds: {type: integer}
            declines: {type: integer, description: Scans that were left to a database.}
            evictions: {type: integer}
        cluster:
          type: object
          additionalProperties: false
          properties:
            node: {type: string, description: The node that served this request.}
            nodes: {type: array, items: {type: object, properties: {address: {type: string}, partitions: {type: array, items: {type: integer}}}}}
            partitions:
              type: array
              items: {type: object, properties: {number: {type: integer}, owner: {type: string}, error: {type: string}, commits: {type: integer}, bytes: {type: integer}}}
            spread: {$ref: "#/components/schemas/Texts"}
        views: {type: array, items: {$ref: "#/components/schemas/View"}}
        sources: {type: array, items: {$ref: "#/components/schemas/Source"}}
        sinks: {type: array, items: {$ref: "#/components/schemas/Sink"}}
        streams: {type: array, items: {type: object, additionalProperties: false, properties: {name: {type: string}, keys: {type: string}, error: {type: string}, has_rejected: {type: boolean}}}}
    Token:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}
        read: {$ref: "#/components/schemas/Texts"}
        write: {$ref: "#/components/schemas/Texts"}
        admin: {$ref: "#/components/schemas/Texts"}
        created: {type: string, format: date-time, readOnly: true}
        suspended: {type: boolean, readOnly: true}
        secret: {type: string, readOnly: true}
