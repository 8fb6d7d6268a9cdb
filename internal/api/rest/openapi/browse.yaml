paths:
  /v1/tree:
    get:
      operationId: listLevel
      summary: List one level of the key tree
      description: The listing covers only the keys that the token may read.
      parameters:
        - {name: under, in: query, description: "The chunks that the keys start with, such as shop/orders. The default is the top of the tree.", schema: {type: string}}
        - {name: from, in: query, description: The name to start at., schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, default: 100, maximum: 1000}}
      responses:
        "200":
          description: A page of names.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [names]
                properties:
                  names: {type: array, items: {type: string}, description: The names in byte order. A name that ends in / has keys below it. Any other is the last chunk of a key.}
                  next: {type: string, description: Pass this as the parameter from to get the next page.}
        default: {$ref: "#/components/responses/problem"}
  /v1/preview:
    post:
      operationId: preview
      summary: Show how a stream would parse the first records of an input
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name, stream, content_type, data_base64]
              properties:
                name: {type: string, description: The stream need not exist.}
                stream: {$ref: "#/components/schemas/Stream"}
                content_type: {type: string}
                encoding: {type: string, enum: [gzip, zstd]}
                data_base64: {type: string, format: byte, description: The start of the input. The whole body may have 2 MiB.}
                cut: {type: boolean, description: "The input is longer than the sample, so the last record may be partial."}
                to: {type: string, description: Sinks to check as those of an upload are.}
      responses:
        "200":
          description: Up to 20 parsed records, and the first errors.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                properties:
                  key: {type: string, description: The key template.}
                  keyless: {type: boolean}
                  results: {type: array, maxItems: 20, items: {$ref: "#/components/schemas/PreviewRow"}}
                  derived: {$ref: "#/components/schemas/Derived"}
                  records:
                    type: array
                    description: Each input record with what the stream's transform makes of it.
                    items:
                      type: object
                      additionalProperties: false
                      properties:
                        line: {type: integer}
                        input: {type: object}
                        outputs: {type: array, items: {$ref: "#/components/schemas/PreviewRow"}}
                        omitted: {type: integer}
                        filtered: {type: string}
                        rejected: {type: string}
                  errors: {$ref: "#/components/schemas/RecordErrors"}
                  notes: {$ref: "#/components/schemas/Texts"}
        default: {$ref: "#/components/responses/problem"}
