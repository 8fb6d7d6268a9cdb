// Package viewrunner keeps the rows of views current. Package view has their definitions.
//
// A view is computed in two stages. Each partition that has some of the view's input runs an input stage. It follows
// the log, and remembers what each key has contributed, so that it can retract that without the writer's help. It sums
// up a batch of whole commits as a delta: one change for each group. The partition of the view's keys runs the output
// stage, which adds the deltas to the groups' states and writes the rows that have changed.
//
// These invariants hold:
//
//   - All state is in the catalog. Where both stages are on one partition, the checkpoint, the states and the rows are
//     one request to the sequencer. Otherwise the input stage logs its delta with its checkpoint, and sends it until
//     it is acknowledged. The output stage knows each delta by its sequence number, and applies it once.
//   - A delta has whole commits, and becomes one commit.
//   - The state belongs to a build, which the output stage starts for each new fingerprint. While an input stage is
//     backfilling, the output stage writes no rows, so readers keep those of the earlier build. It then publishes:
//     it makes the stored rows equal to its state. A build that no backfill could replace is an exception (basis.go).
//   - A key's last change in the log is the one that its storage keeps. The engine drops a late change, such as one
//     from a link, a retry or a rewrite, unless it is newer than its key's row (engine.Partition.Merge). So the state
//     needs neither versions nor tombstones. A key on the volume "none" has no row, and its changes count in the
//     order of the log.
//
// There is one repair for an input that has changed without passing through the log, or whose log was trimmed: it is
// backfilled again, into the same build. That keeps what the view has counted of rows that are not stored.
//
//	service.go     the views of a node, and their runners on each partition
//	status.go      a view's status; wait.go waits for a view
//	runner.go      one view on one partition: its goroutine, and its hold on the log
//	session.go     the loop that drives both stages, until an error or a new definition
//	input.go       the input stage; batch.go and delta.go make its deltas, and backfill.go reads the rows that exist
//	output.go      the output stage; groups.go applies a delta, and publish.go ends a backfill
//	remove.go      deleting a view's rows and state
//	calculator.go  what differs between an aggregate and a copy
//	state.go       the catalog's records; failures.go has those of the rows that are left out
package viewrunner

import (
	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/keyexpr"
)

// View is a compiled definition. It is never changed.
type View struct {
	Name string
	// Fingerprint changes whenever Basis does.
	Fingerprint string
	Basis       Basis
	// From matches the input's keys. Keys matches the view's own, which are on one partition. Any key there that the
	// view does not produce is deleted at the end of a backfill, and so are all the keys of Retired.
	From    keyexpr.Expr
	Keys    keyexpr.Expr
	Retired []keyexpr.Expr
	// KeepExpired leaves the contribution of a row in the view for good when the row expires.
	KeepExpired bool
	// Broken says why the definition does not compile. The view then stands still, and keeps its rows and its state.
	Broken error
	// Removing asks for the view's rows and state to be deleted.
	Removing bool

	// Plan is a retractable, grouped plan. It is nil for a copy.
	Plan *aggregate.Plan
	// GroupKey returns the key of a group of Plan. It must be safe for concurrent use.
	GroupKey func(group []expr.Value) (string, error)
	// NewCopier returns a function, for one goroutine, that makes the copy of a row. An empty key leaves the row out,
	// and a nil value stands for the row's own. The value has to be valid only until the next call.
	NewCopier func() func(row *change.Change) (key string, value []byte, err error)
	// NewRenamer is nil unless fields of the input have been renamed or dropped. It returns a function, for one
	// goroutine, that gives a JSON value the present fields, or returns nil if it has no former ones.
	NewRenamer func() func(value []byte) []byte
}

// owned returns all the keys that the view may have written.
func (v *View) owned() []keyexpr.Expr { return append([]keyexpr.Expr{v.Keys}, v.Retired...) }

// source returns the source of the view's commits.
func (v *View) source() string { return "view:" + v.Name }

// isTotal reports whether the view is an aggregate without group_by, whose one group has no values.
func (v *View) isTotal() bool { return v.Plan != nil && len(v.Plan.Portable().Spec.GroupBy) == 0 }
