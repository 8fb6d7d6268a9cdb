paths:
  /v1/query:
    get:
      operationId: queryInURL
      summary: Run a query that is written in the URL
      description: It takes either keys or stream. The answer is that of POST.
      parameters:
        - {name: keys, in: query, description: A key expression., schema: {type: string}}
        - {name: stream, in: query, description: "The name of a stream, which stands for its keys.", schema: {type: string}}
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
        - {$ref: "#/components/parameters/queryAfter"}
        - {$ref: "#/components/parameters/queryExplain"}
        - {$ref: "#/components/parameters/queryFormat"}
      responses:
        "200": {$ref: "#/components/responses/answer"}
        default: {$ref: "#/components/responses/problem"}
    post:
      operationId: query
      summary: Filter, sort, group, page or export the keys of an expression
      parameters: [{$ref: "#/components/parameters/queryFormat"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Query"}}}}
      responses:
        "200": {$ref: "#/components/responses/answer"}
        default: {$ref: "#/components/responses/problem"}
components:
  parameters:
    queryFilter: {name: filter, in: query, description: A condition in the text syntax., schema: {type: string}}
    queryGroupBy: {name: group_by, in: query, description: "Fields or NAME=EXPRESSION, with commas between them.", schema: {type: array, items: {type: string}}}
    querySelect: {name: select, in: query, description: "Columns as NAME=EXPRESSION, with commas between them.", schema: {type: array, items: {type: string}}}
    queryHaving: {name: having, in: query, description: A condition that a group must pass., schema: {type: string}}
    querySort: {name: sort, in: query, description: "The paths or columns to sort by, with commas between them, and each with a leading - for descending order.", schema: {type: array, items: {type: string}}}
    queryFields: {name: fields, in: query, description: "The only paths to return, with commas between them.", schema: {type: array, items: {type: string}}}
    queryCount: {name: count, in: query, description: Return the number of rows in place of the rows., schema: {type: boolean}}
    queryAt: {name: at, in: query, description: Answer from the history as of this time., schema: {type: string, format: date-time}}
    querySince: {name: since, in: query, description: Make a row of each version in the history from this time on., schema: {type: string, format: date-time}}
    queryUntil: {name: until, in: query, description: Make a row of each version in the history before this time., schema: {type: string, format: date-time}}
    queryLimit: {name: limit, in: query, description: "The most rows in a page, up to 10,000, or in a whole answer.", schema: {type: integer}}
    queryToken: {name: token, in: query, description: The token from the previous page., schema: {type: string}}
    queryStorage: {name: storage, in: query, description: Read from this storage instead of each key's home., schema: {type: string}}
    queryAfter: {name: after, in: query, description: Wait until this position is readable., schema: {type: string}}
    queryExplain: {name: explain, in: query, description: Also report how each storage ran the query., schema: {type: boolean}}
    queryFormat: {name: format, in: query, description: "The format of the answer, which overrides Accept. Only json has pages.", schema: {type: string, enum: [json, csv, jsonl, parquet]}}
  responses:
    answer:
      description: One page as JSON, or the whole answer in another format. A whole answer that fails midway is cut off.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Result"}}
        text/csv: {}
        application/x-ndjson: {}
        application/vnd.apache.parquet: {}
  schemas:
    Query:
      type: object
      additionalProperties: false
      required: [keys]
      properties:
        keys: {type: string}
        filter:
          description: 'A condition in the text syntax, or in JSON, where {"EXPR": TEXT} holds one that computes.'
          oneOf: [{type: object}, {type: string}]
        group_by: {$ref: "#/components/schemas/QueryColumns"}
        select: {$ref: "#/components/schemas/QueryColumns"}
        having: {type: string, description: "A condition that a group must pass, on the columns of the output."}
        at: {type: string, format: date-time, description: Answer from the history as of this time.}
        history:
          description: Makes a row of each version that was written from since on, and before until.
          type: object
          additionalProperties: false
          properties: {since: {type: string, format: date-time}, until: {type: string, format: date-time}}
        sort: {type: array, items: {type: object, additionalProperties: false, required: [key], properties: {key: {type: string}, order: {type: string, enum: [ASC, DESC]}}}}
        page: {type: object, additionalProperties: false, properties: {limit: {type: integer, description: "The most rows in a page, up to 10,000, or in a whole answer."}, token: {type: string}}}
        fields: {$ref: "#/components/schemas/Texts"}
        count: {type: boolean}
        storage: {type: string}
        after: {type: string}
        explain: {type: boolean}
    Result:
      type: object
      additionalProperties: false
      properties:
        results: {type: array, items: {$ref: "#/components/schemas/Row"}}
        token: {type: string}
        count: {type: integer}
        explain:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [storage, native, fetched, hub]
            properties: {storage: {type: string}, native: {type: string}, index: {type: string}, fetched: {type: integer}, hub: {$ref: "#/components/schemas/Texts"}}
    Row:
      type: object
      additionalProperties: false
      description: A key with its value and version, or a group, which has only a value.
      properties:
        key: {type: string}
        version: {$ref: "#/components/schemas/Version"}
        value: {$ref: "#/components/schemas/Any"}
        value_base64: {type: string, format: byte}
        raw_base64: {type: string, format: byte, description: The exact bytes of a JSON value that has line breaks or space around it.}
        content_type: {type: string}
    Status:
      properties:
        spill:
          type: object
          description: The temporary files of the queries on the node that served this request. Only an admin of the hub gets it, and only while there are any.
          additionalProperties: false
          properties: {bytes: {type: integer}, limit_bytes: {type: integer}}
    QueryColumns:
      description: 'Columns in order, as an object from names to expressions, or as a list such as ["country", "n=count()"].'
      oneOf: [{type: object, additionalProperties: {type: string}}, {type: array, items: {type: string}}]
