paths:
  /v1/storages:
    get:
      operationId: listStorages
      summary: List the storages
      responses:
        "200":
          description: Those on whose keys the token has any right.
          content: {application/json: {schema: {type: object, required: [storages], properties: {storages: {type: array, items: {$ref: "#/components/schemas/Storage"}}}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/storages/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: getStorage
      summary: Read a storage's state
      responses:
        "200": {$ref: "#/components/responses/storage"}
        default: {$ref: "#/components/responses/problem"}
  /v1/storages/{name}/rebuild:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: rebuildStorage
      summary: Discard what a storage holds, and start to refill it
      responses:
        "200": {$ref: "#/components/responses/storage"}
        default: {$ref: "#/components/responses/problem"}
  /v1/storages/{name}/adopt:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: adoptStorage
      summary: Accept a failed storage with whatever it holds
      responses:
        "200": {$ref: "#/components/responses/storage"}
        default: {$ref: "#/components/responses/problem"}
components:
  schemas:
    Storage:
      type: object
      additionalProperties: false
      required: [name, keys, volume, state, lag_commits, lag_bytes]
      properties:
        name: {type: string}
        keys: {type: string}
        volume: {type: string}
        state: {type: string, enum: [starting, filling, catching_up, live, down, failed]}
        retiring: {type: boolean}
        indexes: {$ref: "#/components/schemas/Texts"}
        building: {$ref: "#/components/schemas/Texts"}
        lag_commits: {type: integer}
        lag_bytes: {type: integer}
        error: {type: string}
