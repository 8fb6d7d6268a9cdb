paths:
  /v1/history/{key}:
    get:
      operationId: listHistory
      summary: List the changes of a key or a key expression, oldest first
      description: The keys need a storage with the setting history. The list covers only the keys that the token may read. A time before the start of the history gets 400.
      parameters:
        - {name: key, in: path, required: true, description: A key or a key expression., schema: {type: string}}
        - {name: since, in: query, description: "The first time to include: RFC 3339, or a duration such as 1h that means so long ago. The default is all that is kept.", schema: {type: string}}
        - {name: until, in: query, description: "The first time to leave out, in the same forms.", schema: {type: string}}
        - {name: storage, in: query, description: The storage whose history is read., schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, default: 1000, maximum: 10000}}
        - {name: token, in: query, description: The token of the previous page., schema: {type: string}}
      responses:
        "200":
          description: A page of changes. It may have fewer than the limit although more follow.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [results, since]
                properties:
                  since: {type: string, format: date-time, description: The time from which the history of the keys is complete.}
                  token: {type: string, description: It is left out on the last page.}
                  results:
                    type: array
                    items:
                      type: object
                      additionalProperties: false
                      required: [op, key, version, time]
                      properties:
                        op: {type: string, enum: [put, delete, expire]}
                        key: {type: string}
                        value: {description: The value of a put if it is JSON.}
                        value_base64: {type: string, format: byte}
                        raw_base64: {type: string, format: byte}
                        content_type: {type: string}
                        version: {type: string}
                        time: {type: string, format: date-time, description: When the change took effect.}
        default: {$ref: "#/components/responses/problem"}
    delete:
      operationId: eraseHistory
      summary: Erase the history of one key for good
      description: This needs the admin right on the key. The value that the key has is not erased, so delete the key first to leave nothing.
      parameters:
        - {name: key, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The versions are durably gone from every history.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                properties:
                  present: {type: string, description: The version of the value that the key still has.}
        default: {$ref: "#/components/responses/problem"}
components:
  schemas:
    HistoryStatus:
      type: object
      additionalProperties: false
      required: [keep, state, lag_commits]
      properties:
        keep: {type: string, description: The storage's setting history.}
        state: {type: string, enum: [starting, filling, catching_up, live, down]}
        since: {type: string, format: date-time, description: The time at which the history starts.}
        gaps:
          type: array
          description: The ranges of time in which the history may lack changes, and for which it gives no answer.
          items:
            type: object
            additionalProperties: false
            required: [from, to]
            properties:
              from: {type: string, format: date-time}
              to: {type: string, format: date-time}
        lag_commits: {type: integer}
        error: {type: string}
