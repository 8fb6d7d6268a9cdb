package viewrunner

// Each stage has one JSON record, named after its view. The rest of its state is in the table catalog.ViewStates, as
// binary records under "VIEW/in/BUILD/" or "VIEW/out/BUILD/". Their format is the one that the stage's record names.
//
//	c/  the input stage's contributions, by input key (batch.go), as a packed.Map
//	d   its last delta, if the output stage is on another partition
//	g/  the output stage's groups, by output key (groups.go), as a packed.Map
//	s/  the leaves of their sets, as a valueset.Store
//	f/  the reasons of either stage's failures, by key

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner/packed"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

const (
	stateFormat = 1

	inputStates  = catalog.Table[inputState](catalog.ViewInputs)
	outputStates = catalog.Table[outputState](catalog.ViewOutputs)

	inputStage  = "in"
	outputStage = "out"
)

// build is the part of a record that both stages have. All JSON names in this file are stored.
type build struct {
	Format int `json:"format"`
	// ID names the build. The output stage chooses it.
	ID string `json:"build"`
	// Origin is what originOf returned for the stage's keys when its last backfill or publication began.
	Origin   string        `json:"origin"`
	Failures failureCounts `json:"failures,omitzero"`
}

func (b *build) check() error {
	if b.Format != stateFormat {
		return wire.Errorf(wire.Conflict, "its state has format %d, which needs a newer Freshet", b.Format)
	}
	return nil
}

type inputState struct {
	Build build `json:",inline"`
	// Fingerprint is that of the view when the last backfill began.
	Fingerprint string `json:"fingerprint"`
	// Checkpoint is the point up to which the log is part of the contributions.
	Checkpoint commitlog.Point `json:"checkpoint"`
	// NeedsLog says that a backfill could not make up for commits that the stage has missed.
	NeedsLog bool `json:"needs_log,omitzero"`
	// Irreplaceable says that it has taken in such a commit.
	Irreplaceable bool `json:"irreplaceable,omitzero"`
	// Sequence is the number of the last delta.
	Sequence      uint64          `json:"sequence"`
	Backfill      *backfill       `json:"backfill,omitzero"`
	Contributions packed.Manifest `json:"contributions"`
}

type outputState struct {
	Build       build  `json:",inline"`
	Fingerprint string `json:"fingerprint"`
	Basis       Basis  `json:"basis"`
	// NeedsLog and Irreplaceable say that the same was true of some input stage of the build.
	NeedsLog      bool `json:"needs_log,omitzero"`
	Irreplaceable bool `json:"irreplaceable,omitzero"`
	// Inputs describes the last delta of each partition.
	Inputs map[int]appliedDelta `json:"inputs"`
	// Publication is nil once the stored rows are those of the groups.
	Publication *publication    `json:"publication,omitzero"`
	Groups      packed.Manifest `json:"groups"`
	LastSet     int64           `json:"last_set,omitzero"`
}

type appliedDelta struct {
	Sequence uint64 `json:"sequence"`
	Complete bool   `json:"complete"`
}

// stagePrefix starts the keys of the binary records of all builds of a stage.
func stagePrefix(view, stage string) string {
	return catalog.ViewStates + "/" + view + "/" + stage + "/"
}

func buildPrefix(view, stage, id string) string { return stagePrefix(view, stage) + id + "/" }

func spanOf(prefix string) commitlog.Span { return commitlog.Span{From: prefix, To: prefix + "\xff"} }

// originOf returns a text that changes whenever the stored rows of some keys may have changed without passing through
// the log: when a storage is adopted, when keys get another home, and when a home in memory starts empty.
func (p *Partition) originOf(keys keyexpr.Expr) string {
	var origin strings.Builder
	storages := p.engine.Storages
	origin.WriteString(storages.Adopted(keys).UTC().Format(time.RFC3339Nano))
	for _, home := range storages.HomesIn(keys) {
		fmt.Fprintf(&origin, " %s %s", home.ID(), home.Keys())
		if home.Merging() {
			origin.WriteString(" merging")
		}
		if home.Keeps() && !home.Persistent() {
			fmt.Fprintf(&origin, " since %s", p.started)
		}
	}
	return origin.String()
}

// logRequest logs a request of a view, and returns the index of its entry. It waits for the outcome even if ctx ends,
// so that the next session finds it in the catalog.
//
// It does not wait for the log's budget. The view may be the follower that has filled it, and has to go on.
func logRequest(ctx context.Context, p *engine.Partition, request *sequencer.Request) (index uint64, err error) {
	if err := p.Retention.DeleteRefusal(); wire.CodeOf(err) == wire.DiskFull {
		return 0, err
	}
	request.ByView = true
	result, err := p.Sequencer.Submit(request).Wait(context.WithoutCancel(ctx))
	return result.Point.Index, err
}

// deleteOtherBuilds deletes the binary records of a stage, except those of one build. An empty id keeps none.
func deleteOtherBuilds(ctx context.Context, p *engine.Partition, view, stage, id string) error {
	all := spanOf(stagePrefix(view, stage))
	kept := spanOf(buildPrefix(view, stage, id))
	if err := deleteSpan(ctx, p, commitlog.Span{From: all.From, To: kept.From}); err != nil {
		return err
	}
	return deleteSpan(ctx, p, commitlog.Span{From: kept.To, To: all.To})
}

func deleteSpan(ctx context.Context, p *engine.Partition, span commitlog.Span) error {
	for ctx.Err() == nil {
		var records []commitlog.Record
		err := p.Catalog.Scan(span, func(r commitlog.Record) bool {
			records = append(records, commitlog.Record{Key: r.Key})
			return len(records) < catalog.PageRecords
		})
		if err != nil || len(records) == 0 {
			return err
		}
		span.From = records[len(records)-1].Key + "\x00"
		if _, err := logRequest(ctx, p, &sequencer.Request{Records: records}); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
