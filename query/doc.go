// Package query defines Freshet's query language and evaluates it.
//
// A database may run part of a query itself (pushdown), but the evaluator in this package defines the right answer,
// so a query returns the same rows from every database.
//
// The files fall into four groups:
//
//   - The language. query.go and filter.go define the syntax tree, json.go and text.go parse its two syntaxes, and
//     limits.go bounds its size. expression.go has the conditions that compute, which package expr evaluates.
//     named.go has the columns of group_by and select, which only a hub computes.
//   - Evaluation. match.go decides which documents pass a filter, and projection.go selects their fields.
//   - Ordering. order.go encodes JSON values as bytes that sort as the values do, and order_decode.go reverses that.
//     Sorting (rank.go), paging (page.go, token.go) and indexes (index.go) all use this one encoding.
//   - Planning. bounds.go derives ranges of values from a filter, and access.go uses them to choose an index.
package query
