paths:
  /v1/storages:
    get:
      operationId: listStorages
      summary: List the storages
      responses:
        "200":
          description: The storages on whose keys the token has any right.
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
    put:
      operationId: defineStorage
      summary: Add a storage, or change one that was added
      description: The change is durable when the reply comes. The storage is pending until its backfill is complete, and until then the old home serves its keys.
      parameters:
        - {name: promote, in: query, description: Make the storage the home of all its keys., schema: {type: boolean}}
        - {name: abandon, in: query, description: Confirm a change that leaves keys behind., schema: {type: boolean}}
        - {name: dry_run, in: query, description: "Change nothing, and answer with the keys that would be lost.", schema: {type: boolean}}
        - {name: drop, in: query, description: Empty the database that the storage leaves., schema: {type: boolean}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/StorageDefinition"}}}}
      responses:
        "200": {$ref: "#/components/responses/storage"}
        default: {$ref: "#/components/responses/problem"}
    delete:
      operationId: removeStorage
      summary: Remove a storage that was added
      parameters:
        - {name: abandon, in: query, description: Proceed even though the keys that only this storage holds are lost., schema: {type: boolean}}
        - {name: dry_run, in: query, description: "Change nothing, and answer with the keys that would be lost.", schema: {type: boolean}}
        - {name: drop, in: query, description: Empty the database that the storage leaves., schema: {type: boolean}}
      responses:
        "200": {description: The answer to a dry run., content: {application/json: {schema: {$ref: "#/components/schemas/Loss"}}}}
        "204": {description: The storage is being removed. It stays until other storages hold its keys.}
        default: {$ref: "#/components/responses/problem"}
  /v1/storages/{name}/promote:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: promoteStorage
      summary: Make a storage the home of all its keys
      parameters:
        - {name: abandon, in: query, description: Confirm a home that is not on a disk., schema: {type: boolean}}
        - {name: dry_run, in: query, description: "Change nothing, and answer with the keys that would be lost.", schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/storage"}
        default: {$ref: "#/components/responses/problem"}
  /v1/storages/{name}/rebuild:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: rebuildStorage
      summary: Discard what a storage holds, and start a backfill
      parameters:
        - {name: abandon, in: query, description: Proceed even if keys would be lost., schema: {type: boolean}}
        - {name: dry_run, in: query, description: "Change nothing, and answer with the keys that would be lost.", schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/storage"}
        default: {$ref: "#/components/responses/problem"}
  /v1/storages/{name}/adopt:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: adoptStorage
      summary: Accept a failed storage with whatever it holds
      parameters:
        - {name: abandon, in: query, description: Proceed even if keys would be lost., schema: {type: boolean}}
        - {name: dry_run, in: query, description: "Change nothing, and answer with the keys that would be lost.", schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/storage"}
        default: {$ref: "#/components/responses/problem"}
  /v1/takeover:
    post:
      operationId: takeOver
      summary: Take over the storages, sources and sinks that belong to another hub
      parameters:
        - {name: dry_run, in: query, description: "List what would be taken over, and change nothing.", schema: {type: boolean}}
      responses:
        "200":
          description: The resources that were taken over, and those whose owner is unknown because they could not be reached.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [taken, unreached]
                properties:
                  taken: {$ref: "#/components/schemas/Texts"}
                  unreached: {$ref: "#/components/schemas/Texts"}
                  copy: {type: boolean, description: "The hub was restored or copied, and had not replaced its original yet."}
        default: {$ref: "#/components/responses/problem"}
components:
  schemas:
    Loss:
      type: object
      description: The keys whose last copy a change removes.
      additionalProperties: false
      required: [keys]
      properties:
        keys: {type: integer}
        example: {type: string}
        uncounted: {type: boolean, description: More keys may be lost in a storage that could not be reached.}
        history: {type: boolean, description: Old versions are removed from the storage's history.}
    StorageDefinition:
      type: object
      additionalProperties: false
      required: [keys]
      properties:
        keys: {type: string}
        volume: {type: string, description: A volume that the configuration file declares. The default is default_volume.}
        strip_prefix: {type: string}
        history: {type: string, description: "How long every version of the keys is kept, such as 30d. To leave it out deletes the history."}
        indexes: {type: array, description: Each index is a path or a list of paths., items: {oneOf: [{type: string}, {$ref: "#/components/schemas/Texts"}]}}
    Storage:
      type: object
      additionalProperties: false
      required: [name, keys, volume, state, lag_commits, lag_bytes]
      properties:
        name: {type: string}
        keys: {type: string}
        volume: {type: string}
        state: {type: string, enum: [starting, filling, catching_up, live, down, failed]}
        strip_prefix: {type: string}
        home: {type: boolean, description: The storage is the home of some keys.}
        added: {type: boolean, description: The storage was added at run time and is not in the configuration file.}
        promoted: {type: boolean}
        pending: {type: boolean, description: A change that concerns the storage has yet to take effect.}
        copied: {type: integer, description: The number of rows that the current backfill has copied.}
        retiring: {type: boolean}
        dropping: {type: boolean}
        indexes: {$ref: "#/components/schemas/Texts"}
        history: {$ref: "#/components/schemas/HistoryStatus"}
        building: {$ref: "#/components/schemas/Texts"}
        lag_commits: {type: integer}
        lag_bytes: {type: integer}
        error: {type: string}
        loss: {$ref: "#/components/schemas/Loss"}
