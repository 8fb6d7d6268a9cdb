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
