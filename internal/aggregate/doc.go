// Package aggregate computes the group_by, select and having of queries and views. docs/aggregates.md describes them
// for users.
//
// Compile turns a Spec into a Plan (plan.go, compile.go, calls.go, portable.go), and notes which values each
// expression may have (requirement.go, text_limit.go). A plan keeps a state for each group, which is made of
// accumulators (state.go, count.go, sum*.go, int128.go, extreme.go), and for some functions a counted set of the
// group's values (set.go, packed.go). function.go derives each function's result from those. Every accumulator is
// exact, so a result does not depend on the order of the rows, or on how they are split among workers and partitions.
//
// A query adds batches of columns to a Table for each worker (table.go, grouping.go, index.go). A table gives its
// contents as entries (flush.go), whose keys sort each group's state just before that group's sets:
//
//	GROUP                a state
//	GROUP SET VALUE      how often the value occurs, as a varint
//
// GROUP and VALUE are sort keys of package expr, and SET is a number of two bytes. Entries with equal keys can be
// merged, so the same entries serve for spilling to disk and as a partition's partial result. A Combiner merges them,
// and a Finisher turns them into rows with constant memory (finish.go, row.go). Tables that have not spilled can
// also be finished as they are (finish_tables.go), and the entries of most plans can be merged without a sort
// (merger.go).
//
// A view turns each record into a contribution, which a State can add and later retract (record.go). The view stores
// states and sets itself.
//
// A plan with no groups and no aggregate function computes columns for each row, through a Projector (project.go).
package aggregate
