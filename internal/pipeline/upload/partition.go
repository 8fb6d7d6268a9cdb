package upload

// This file has the requests that an upload sends to a partition, and the code that serves them on the partition's
// owner. In a cluster they travel as JSON, so their members keep their names from one release to the next.
// A partitionBatch is also stored, as a part of an intent.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/pipeline/rejected"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/keyexpr"
)

// partitionBatch is one partition's part of a batch.
type partitionBatch struct {
	stream.Epoch
	Commit router.Commit `json:"Commit"`
	// Expect has the old values of Cursors. The batch is refused if another upload has moved one of them.
	Expect   []commitlog.Record `json:"Expect"`
	Cursors  []commitlog.Record `json:"Cursors"`
	Rejected []placedRejected   `json:"Rejections"`
	// Records are further catalog records, which are written whatever their old values.
	Records []commitlog.Record `json:"Records"`
	// Receipt is written under ReceiptName, if that is set, with the version of the commit.
	Receipt     receipt `json:"Receipt"`
	ReceiptName string  `json:"ReceiptName"`
	// StartName, if set, names a receipt that is written with the commit's first version; see rejected_order.go.
	StartName string `json:"StartName,omitzero"`
	// Late says that the changes and the rejected records already have their versions.
	Late bool `json:"Late"`
	// Force is stream.LateWrite.Force.
	Force bool `json:"Force"`
	// Retried says that the late changes come from rejected records, and not from an input.
	Retried bool `json:"Retried,omitzero"`
}

// placedRejected is a rejected record with its place among the changes of a commit.
type placedRejected struct {
	Record        rejected.Record `json:"Rejection"`
	Name          string          `json:"Name"`
	ChangesBefore int             `json:"After"`
	// ChangesBeforeIn has ChangesBefore for each partition, until logParts has made Record.Versions of it.
	ChangesBeforeIn []int `json:"AfterIn,omitzero"`
}

var _ router.Once = partitionBatch{}

// Once implements router.Once. A batch may be repeated if it has a cursor, which shows whether it has been logged.
func (b partitionBatch) Once() bool {
	return len(b.Cursors) == 0 && len(b.Commit.Changes)+len(b.Rejected) > 0
}

func (b *partitionBatch) isEmpty() bool {
	return len(b.Commit.Changes)+len(b.Cursors)+len(b.Rejected)+len(b.Records) == 0 && b.StartName == ""
}

// log logs the batch, and returns its position. Commit is b.Commit, with changes that the sequencer may write to.
func (b *partitionBatch) log(ctx context.Context, p *engine.Partition, commit change.Commit) (change.Position, error) {
	point, err := b.tryLog(ctx, p, commit)
	// The partition's previous owner may have logged this very batch, and gone away before it answered.
	if errors.Is(err, sequencer.ErrChanged) && b.isLogged(p.Catalog) {
		return p.Feed.Position(p.Feed.End()), nil
	}
	return p.Feed.Position(point), err
}

func (b *partitionBatch) tryLog(
	ctx context.Context, p *engine.Partition, commit change.Commit,
) (commitlog.Point, error) {
	epochRecord, err := b.Check(p)
	if err != nil {
		return commitlog.Point{}, err
	}
	if b.Late && len(commit.Changes) > 0 {
		commit.Changes, err = b.applyLate(ctx, p)
		if err != nil {
			return commitlog.Point{}, err
		}
	}
	request := &sequencer.Request{
		Commit:  commit,
		Parts:   stream.SplitByAddress(commit),
		Expect:  append(slices.Clip(b.Expect), epochRecord),
		Records: slices.Concat(b.Cursors, b.Records),
	}
	if len(b.Rejected) > 0 || b.ReceiptName != "" || b.StartName != "" {
		request.Stamped = func(first change.Version) []commitlog.Record { return b.stamped(first, p.Clock.Now()) }
	}
	return p.Load(ctx, request)
}

// applyLate logs the late changes whose homes keep rows. It does so before their cursor is logged, since a repeat after
// a crash only writes the same rows again. It returns the other changes, without their versions. No row would reveal a
// repeat of those, and a view would count it, so the caller has to log them together with the cursor.
func (b *partitionBatch) applyLate(ctx context.Context, p *engine.Partition) (rowless []change.Change, err error) {
	write := stream.LateWrite{Epoch: b.Epoch, Commit: b.Commit, FromInput: !b.Retried, Force: b.Force}
	write.Commit.Changes = make([]change.Change, 0, len(b.Commit.Changes))
	for _, c := range b.Commit.Changes {
		if p.Storages.Home(c.Key).Keeps() {
			write.Commit.Changes = append(write.Commit.Changes, c)
			continue
		}
		c.Version = change.Version{}
		rowless = append(rowless, c)
	}
	if len(write.Commit.Changes) == 0 {
		return rowless, nil
	}
	result, err := stream.ApplyLate(ctx, p, write)
	if len(result.MayBeDeleted) > 0 {
		return nil, ErrMayBeDeleted
	}
	return rowless, err
}

// isLogged reports whether the batch has cursors, and all of them already have their new values.
func (b *partitionBatch) isLogged(in commitlog.Catalog) bool {
	for _, cursor := range b.Cursors {
		value, err := in.Get(cursor.Key)
		if err != nil || !bytes.Equal(value, cursor.Value) {
			return false
		}
	}
	return len(b.Cursors) > 0
}

// rejectedStride is the distance between the versions of two rejected records. It leaves room for rewrites of the
// earlier one, after a retry has stored it.
const rejectedStride = 1 << 12

// stamped returns the catalog records that depend on the version of the commit's first change.
func (b *partitionBatch) stamped(first change.Version, now time.Time) (records []commitlog.Record) {
	for i, r := range b.Rejected {
		if !b.Late {
			r.Record.Version = rejectedVersion(first, r.ChangesBefore, i)
		}
		records = append(records, rejected.Put(r.Name, r.Record))
	}
	if b.StartName != "" {
		records = append(records, receipts.PutUntil(b.StartName, receipt{Version: first}, now.Add(receiptLifetime)))
	}
	if b.ReceiptName != "" {
		// Rewrites, expiries and retried records have the same Time as the change that they follow, so the highest
		// version with the last change's Time covers them all.
		last := first.Plus(max(0, len(b.Commit.Changes)-1))
		stamped := b.Receipt
		stamped.Version = change.Version{Time: last.Time, Node: math.MaxUint32}
		records = append(records, receipts.PutUntil(b.ReceiptName, stamped, now.Add(receiptLifetime)))
	}
	return records
}

// readableRequest asks to wait until some keys can be read as of an index of the log. Zero means the log's end.
type readableRequest struct {
	Keys  keyexpr.Expr `json:"Keys"`
	Index uint64       `json:"Index"`
}

// serveReadable waits as a readableRequest asks, and returns the position of the log's end.
func serveReadable(ctx context.Context, p *engine.Partition, request readableRequest) (change.Position, error) {
	end := p.Feed.End()
	return p.Feed.Position(end), p.WaitReadable(ctx, request.Keys, cmp.Or(request.Index, end.Index))
}

// changedRequest asks which of some keys has been deleted, or has been changed after a version.
type changedRequest struct {
	// Within includes all of Keys.
	Within  keyexpr.Expr   `json:"Space"`
	Keys    []string       `json:"Keys"`
	Version change.Version `json:"Version"`
	// Expiring says that a key may be gone because it has expired, which does not count as a change.
	Expiring bool `json:"Expiring"`
}

// serveChanged returns the first such key, or "" if there is none.
func serveChanged(ctx context.Context, p *engine.Partition, request changedRequest) (string, error) {
	notKept := func(key string) bool { return !p.Storages.Home(key).Keeps() }
	keys := slices.DeleteFunc(slices.Clone(request.Keys), notKept)
	if err := p.WaitReadable(ctx, request.Within, p.Feed.End().Index); err != nil {
		return "", err
	}
	rows, _, err := p.Storages.Rows(ctx, slices.Compact(slices.Sorted(slices.Values(keys))))
	if err != nil {
		return "", err
	}
	for _, key := range keys {
		row := rows[key]
		if row.Version.After(request.Version) || row.Op != change.Put && !request.Expiring {
			return key, nil
		}
	}
	return "", nil
}
