paths:
  /v1/views:
    get:
      operationId: listViews
      summary: List the views, with their states
      responses:
        "200":
          description: The views on whose keys the token has some right.
          content: {application/json: {schema: {type: object, required: [views], properties: {views: {type: array, items: {$ref: "#/components/schemas/View"}}}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/views/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: getView
      summary: Read a view's definition and state, with some of the rows on which it fails
      description: A token that may not read all of the view's input and output gets only its name, keys, state and lag.
      responses:
        "200": {description: The view., content: {application/json: {schema: {$ref: "#/components/schemas/View"}}}}
        default: {$ref: "#/components/responses/problem"}
    put:
      operationId: defineView
      summary: Add a view, or change one
      description: The token needs the admin right on the view's keys, and the read right on all of its input. The rows are computed in the background. A changed view serves its old rows meanwhile.
      parameters:
        - {name: abandon, in: query, description: "Confirm a definition that loses what the view has of rows that are not stored, or that replaces values which its keys have already.", schema: {type: boolean}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/View"}}}}
      responses:
        "200": {description: The view., content: {application/json: {schema: {$ref: "#/components/schemas/View"}}}}
        default: {$ref: "#/components/responses/problem"}
    delete:
      operationId: removeView
      summary: Delete a view and its rows
      responses:
        "204": {description: The view and its rows are gone.}
        default: {$ref: "#/components/responses/problem"}
components:
  schemas:
    ViewColumns:
      description: Names with their expressions, in order, or a list of texts of the form NAME=EXPRESSION or FIELD.
      oneOf:
        - {type: object, additionalProperties: {type: string}}
        - {type: array, items: {type: string}}
    View:
      type: object
      additionalProperties: false
      properties:
        from: {type: string, description: "The name of a stream or of a view, or a key expression."}
        where: {type: string, description: A condition on the input's rows.}
        group_by: {$ref: "#/components/schemas/ViewColumns"}
        select: {$ref: "#/components/schemas/ViewColumns"}
        having: {type: string, description: A condition on the output's columns.}
        key: {type: string, description: "A template such as sales/{country}. The default is the view's name and a chunk for each column of group_by."}
        expiry: {type: string, enum: [delete, keep], description: "With keep, expired rows stay counted."}
        name: {type: string, readOnly: true}
        input: {type: string, readOnly: true, description: The keys that the view reads.}
        keys: {type: string, readOnly: true, description: The keys that the view writes.}
        declared: {type: boolean, readOnly: true}
        state: {type: string, readOnly: true, enum: [starting, filling, catching_up, live, down, failed]}
        lag_commits: {type: integer, readOnly: true}
        lag_bytes: {type: integer, readOnly: true}
        backfilled: {type: integer, readOnly: true, description: The rows that the running backfill has read.}
        failed_rows: {type: integer, readOnly: true, description: The rows that are left out because an expression fails on them.}
        failures:
          type: array
          readOnly: true
          items: {type: object, additionalProperties: false, properties: {key: {type: string}, reason: {type: string}}}
        error: {type: string, readOnly: true}
