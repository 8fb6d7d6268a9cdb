paths:
  /v1/streams:
    get:
      operationId: listStreams
      summary: List the streams
      responses:
        "200":
          description: The streams on whose keys the token has any right.
          content: {application/json: {schema: {type: object, required: [streams], properties: {streams: {type: array, items: {$ref: "#/components/schemas/Stream"}}}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/streams/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: getStream
      summary: Read a stream's definition
      responses:
        "200": {$ref: "#/components/responses/stream"}
        default: {$ref: "#/components/responses/problem"}
    put:
      operationId: defineStream
      summary: Create or change a stream
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Stream"}}}}
      responses:
        "200": {$ref: "#/components/responses/stream"}
        default: {$ref: "#/components/responses/problem"}
    delete:
      operationId: removeStream
      summary: Delete a stream's definition, and leave its keys
      responses:
        "204": {description: The stream is deleted.}
        default: {$ref: "#/components/responses/problem"}
  /v1/streams/{name}/fields:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: editField
      summary: Rename, retype or drop a field, and rewrite the stored records
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [field]
              description: Has exactly one of rename_to, type and drop.
              properties:
                field: {type: string, example: customer.zip}
                rename_to: {type: string, example: postcode}
                type: {type: string, enum: [string, int64, decimal, double, timestamp, json]}
                drop: {type: boolean}
                dry_run: {type: boolean}
      responses:
        "200":
          description: The records are rewritten.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [records]
                properties: {records: {type: integer}, notes: {$ref: "#/components/schemas/Texts"}}
        default: {$ref: "#/components/responses/problem"}
  /v1/streams/{name}/records:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: upload
      summary: Send records to a stream
      parameters:
        - {$ref: "#/components/parameters/idempotencyKey"}
        - {$ref: "#/components/parameters/encoding"}
        - {$ref: "#/components/parameters/reading"}
        - {name: file, in: query, description: Names the input in errors and rejected records., schema: {type: string}}
        - {name: mode, in: query, schema: {type: string, enum: [append, replace, first], default: append}}
        - {name: to, in: query, description: "The names of the only sinks that receive the records, separated by commas.", schema: {type: string}}
        - {name: force, in: query, description: Let a replacement delete most keys., schema: {type: boolean}}
        - {name: dry_run, in: query, schema: {type: boolean}}
        - {name: count_keys, in: query, description: Report in shared_keys how many records had the same key as another., schema: {type: boolean}}
        - {name: stop_if_ambiguous, in: query, description: Stop at a cell that can be read in two ways., schema: {type: boolean}}
        - {name: keep_going, in: query, description: Continue even if the first hundred records all fail in the same way., schema: {type: boolean}}
        - {name: line_offset, in: query, description: A number to add to each record's line number., schema: {type: integer}}
      requestBody: {$ref: "#/components/requestBodies/records"}
      responses:
        "200": {description: Every record was accepted and is readable., content: {application/json: {schema: {$ref: "#/components/schemas/Upload"}}}}
        "422": {description: Some records were rejected and kept. The others are readable., content: {application/json: {schema: {$ref: "#/components/schemas/Upload"}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/streams/{name}/uploads/{key}:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {name: key, in: path, required: true, description: An upload's Idempotency-Key., schema: {type: string}}
    delete:
      operationId: forgetUpload
      summary: Forget how far an upload got, so that a repeat starts from the beginning
      parameters: [{name: restart, in: query, description: Also drop the records that the upload rejected., schema: {type: boolean}}]
      responses:
        "204": {description: The upload's cursor is removed.}
        default: {$ref: "#/components/responses/problem"}
  /v1/streams/{name}/earlier:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: getEarlier
      summary: Read what a stream remembers of its earlier inputs
      responses:
        "200":
          description: The fields of its previous table, the members of its JSON, and its decimal marks and date orders.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                properties:
                  fields: {$ref: "#/components/schemas/Texts"}
                  member_runs: {$ref: "#/components/schemas/MemberRun"}
                  hidden_by_sinks: {$ref: "#/components/schemas/Texts"}
                  columns: {$ref: "#/components/schemas/Texts"}
        default: {$ref: "#/components/responses/problem"}
  /v1/streams/{name}/rejected:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: listRejected
      summary: List rejected records, oldest first
      parameters: [{name: token, in: query, schema: {type: string}}]
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {type: object, required: [rejected], properties: {token: {type: string}, rejected: {type: array, items: {$ref: "#/components/schemas/Rejected"}}}}
        default: {$ref: "#/components/responses/problem"}
    delete:
      operationId: dropRejected
      summary: Drop a stream's rejected records
      parameters: [{name: dry_run, in: query, description: Only count the rejected records., schema: {type: boolean}}]
      responses:
        "200": {$ref: "#/components/responses/retry"}
        default: {$ref: "#/components/responses/problem"}
  /v1/streams/{name}/rejected/retry:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: retryRejected
      summary: Load the rejected records again with the current schema
      parameters:
        - {$ref: "#/components/parameters/reading"}
        - {name: force, in: query, description: Also write records that are too old to tell whether their keys were deleted since., schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/retry"}
        default: {$ref: "#/components/responses/problem"}
  /v1/infer:
    post:
      operationId: infer
      summary: Infer a schema that fits some records
      parameters:
        - {name: name, in: query, description: The name from which the message's name is derived., schema: {type: string}}
        - {$ref: "#/components/parameters/encoding"}
        - {$ref: "#/components/parameters/reading"}
      requestBody: {$ref: "#/components/requestBodies/records"}
      responses:
        "200":
          description: The schema, and the reading options that the input needs.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [schema, records]
                properties: {schema: {type: string}, columns: {$ref: "#/components/schemas/Texts"}, decimal: {type: string}, date_order: {type: string}, records: {type: integer}, notes: {$ref: "#/components/schemas/Texts"}}
        default: {$ref: "#/components/responses/problem"}
components:
  schemas:
    Reading:
      type: object
      properties:
        new_columns: {type: string, enum: [add, hold, ignore]}
        ignore_unknown: {type: boolean, description: Another spelling of new_columns=ignore.}
        nulls: {$ref: "#/components/schemas/Texts"}
        decimal: {type: string, enum: [".", ","]}
        date_order: {type: string, enum: [dmy, mdy, ymd]}
        columns: {$ref: "#/components/schemas/Texts"}
        missing_columns: {type: string, enum: [hold, allow]}
        quote: {type: string, enum: [double, single, none]}
        escape: {type: string, enum: [backslash, none]}
        pad_rows: {type: boolean}
        time_zone: {type: string, example: Europe/Paris}
        epoch: {type: string, enum: [s, ms, us, ns]}
        charset: {type: string, example: shift_jis}
        separator: {type: string, enum: [comma, semicolon, tab, bar]}
        no_header: {type: boolean}
        header_line: {type: integer}
        records: {type: string}
    TableColumn:
      type: object
      required: [name, type]
      properties:
        name: {type: string}
        type: {type: string, enum: [bool, int32, int64, uint64, decimal, float, double, timestamp, date, bytes, json, text]}
        array: {type: boolean}
        precision: {type: integer}
        scale: {type: integer}
    Transform:
      type: array
      maxItems: 100
      description: Steps that run in order. Each has exactly one member.
      items:
        type: object
        additionalProperties: false
        properties:
          where: {type: string, example: not is_test}
          explode: {type: string}
          set: {type: object, description: An expression for each field. A number or a boolean or null stands for itself.}
          rename: {type: object, additionalProperties: {type: string}}
          drop: {$ref: "#/components/schemas/Texts"}
          keep: {$ref: "#/components/schemas/Texts"}
          delete_when: {type: string}
          to: {type: string}
    Derived:
      type: object
      description: What the hub derives from a transform. It is ignored in a request.
      properties:
        schema: {type: string, description: The .proto text of the output. It is absent if the steps change no field.}
        imports: {type: object, additionalProperties: {type: string}}
        message: {type: string}
        numbers: {type: object, additionalProperties: {type: integer}}
        fields: {type: array, items: {type: object}}
        lookups: {type: object, additionalProperties: {type: string}}
    PreviewRow:
      type: object
      additionalProperties: false
      properties: {key: {type: string}, value: {type: object}, delete: {type: boolean}, to: {type: string}}
    Stream:
      allOf:
        - {$ref: "#/components/schemas/Reading"}
        - type: object
          required: [schema]
          properties:
            schema: {type: string, description: .proto text.}
            imports: {type: object, additionalProperties: {type: string}, description: The text of imported files by path.}
            message: {type: string}
            key: {type: string, example: "shop/orders/{id}"}
            transform: {$ref: "#/components/schemas/Transform"}
            derived: {$ref: "#/components/schemas/Derived"}
            ttl: {$ref: "#/components/schemas/Duration"}
            inferred: {type: boolean, description: With an empty schema the stream infers one from its first input.}
            former:
              type: array
              description: The names that fields had before they were renamed or dropped.
              items: {type: object, required: [field], properties: {field: {type: string}, header: {type: string}, now: {type: string}}}
            table:
              type: object
              readOnly: true
              description: The captured table from which the hub derives the stream.
              properties:
                stream: {type: string}
                key: {type: string}
                schema: {type: string}
                table: {type: string}
                columns: {type: array, items: {$ref: "#/components/schemas/TableColumn"}}
                primary_key: {type: array, items: {type: string}}
                redacted: {type: array, items: {type: string}}
                soft_delete: {type: object, properties: {column: {type: string}, live: {}}}
                custom: {type: boolean}
                source: {type: string, description: The source that reads the database's log. Absent for ORM capture.}
                keys: {type: string}
                fields:
                  type: array
                  description: Every column that the table has had, in the order of their Protobuf numbers.
                  items:
                    allOf:
                      - {$ref: "#/components/schemas/TableColumn"}
                      - {type: object, properties: {identifier: {type: string}}}
                renames:
                  type: array
                  description: The changes of the table in which some columns went and others came.
                  items: {type: object, properties: {from: {$ref: "#/components/schemas/Texts"}, to: {$ref: "#/components/schemas/Texts"}}}
            name: {type: string, readOnly: true}
            keys: {type: string, readOnly: true}
            declared: {type: boolean, readOnly: true}
            view: {type: boolean, readOnly: true, description: "The name belongs to a view, whose rows the schema and the key describe. It takes no input."}
    MemberRun:
      type: object
      description: How many of the latest sampled records in a row had a member.
      additionalProperties: false
      properties:
        run: {type: integer}
        optional: {type: boolean}
        event_types: {type: array, items: {type: integer}, description: A hash of each event type among those records.}
        members: {type: object, additionalProperties: {$ref: "#/components/schemas/MemberRun"}}
    RecordErrors:
      type: array
      maxItems: 100
      items: {type: object, additionalProperties: false, required: [line, reason], properties: {line: {type: integer}, field: {type: string}, reason: {type: string}}}
    Upload:
      type: object
      additionalProperties: false
      required: [accepted, rejected, errors]
      properties:
        accepted: {type: integer}
        rejected: {type: integer}
        errors: {$ref: "#/components/schemas/RecordErrors"}
        filtered: {type: integer, description: The records of which the transform left nothing.}
        outputs: {type: integer, description: How many records the accepted ones became if that is more.}
        resumed: {type: integer}
        outdated: {type: string, description: What has changed since an earlier attempt loaded the whole input.}
        shared_keys: {type: integer}
        notes: {$ref: "#/components/schemas/Texts"}
        position: {type: string}
        replace:
          type: object
          additionalProperties: false
          properties: {written: {type: integer}, unchanged: {type: integer}, deleted: {type: integer}, cleared: {type: integer}, withheld: {type: integer}, why: {type: string}}
    Rejected:
      type: object
      additionalProperties: false
      required: [id, time, line, reason]
      properties:
        id: {type: string}
        time: {type: string, format: date-time}
        file: {type: string}
        line: {type: integer}
        field: {type: string}
        reason: {type: string}
        header: {type: string}
        raw: {type: string}
        raw_base64: {type: string, format: byte}
        cut: {type: boolean}
        hidden: {type: boolean, description: The record may hold values that a transform hides.}
