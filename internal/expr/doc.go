// Package expr is the expression language of filters, transforms, aggregates and views. docs/expressions.md describes
// it for users.
//
// An expression passes through three stages:
//
//   - Parse turns text into a tree of Nodes (lexer.go, parse.go, node.go). It is the only parser of the text syntax,
//     and package query derives its filters from the same tree.
//   - Compile checks the tree against the types of the fields, folds constants and gives a Program (compile.go,
//     compile_call.go, type.go). A Program lists its inputs, and portable.go writes it back as text that needs no
//     schema.
//   - An Evaluator runs a Program on one record (eval.go), and a BatchEvaluator on columns (batch.go, column.go,
//     bitmap.go).
//
// Each operator and function is one entry in the tables of functions.go, with one kernel that both evaluators call
// through call.go. The kernels are in the files fn_*.go, and work on Values (value.go, json.go, exact.go, time.go and
// order.go). The files batch_*.go add loops over packed columns for the commonest calls. pattern_search.go bounds the
// time of regular expressions, and sortkey.go encodes values as bytes that keep their order.
//
// A failure, such as an overflow, is itself a Value, and passes through calls until it reaches the result. A part that
// cannot affect the result therefore cannot fail the expression: "x and false" is false whatever x does. That makes
// the order of evaluation irrelevant, so a batch may evaluate every branch, and a database may skip the rows that fail
// the part of a filter which it can run.
package expr
