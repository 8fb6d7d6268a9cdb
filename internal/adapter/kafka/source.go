package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/wire"
)

// feeder is a source. The hub's cursors say where it goes on. The group's offsets are
// for Kafka's tools, and to remember where "now" was until a partition has a cursor.
type feeder struct {
	*topic
	source, group string
	logger        *slog.Logger
	fromNow       bool
	// begun says that a run has found its place. A topic that is made again after that
	// is read from its start.
	begun bool
}

// ConnectSource is a source.Connect.
func ConnectSource(spec source.Spec) (source.Source, error) {
	err := cmp.Or(spec.Takes("stream", "streams", "format", "topic", "group", "from", "replay"), schema.OneOf("from", spec.From, "start", "now"))
	if err != nil {
		return nil, err
	}
	t, err := parse(spec.Address, spec.Topic)
	if err != nil {
		return nil, err
	}
	return &feeder{topic: t, source: spec.Name, group: cmp.Or(spec.Group, "freshet-"+spec.Name+"-"+t.name), logger: spec.Logger, fromNow: spec.From == "now"}, nil
}

func (f *feeder) Endpoints() []string { return f.endpoints() }

func (f *feeder) Check(ctx context.Context) error {
	return f.inspect(ctx, func(ctx context.Context, client *kgo.Client) error {
		if _, err := f.describe(ctx, client, kmsg.ACLOperationRead); err != nil {
			return err
		}
		_, err := kadm.NewClient(client).FetchOffsets(ctx, f.group)
		return f.explain(unlessNew(err))
	})
}

// unlessNew passes over the error of a group that has yet to be made.
func unlessNew(err error) error {
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil
	}
	return err
}

func (f *feeder) Run(ctx context.Context, intake source.Intake) error {
	r := &reader{feeder: f, intake: intake, next: map[int32]int64{}}
	var gaps []source.Message
	err := f.inspect(ctx, func(ctx context.Context, client *kgo.Client) (err error) {
		if r.layout, err = f.describe(ctx, client, kmsg.ACLOperationRead); err == nil {
			gaps, err = r.locate(ctx, kadm.NewClient(client))
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, gap := range gaps {
		f.logger.Error("messages are lost; give the topic a longer retention", "lost", gap.Where)
		intake.Trouble(fmt.Errorf("lost %s; give the topic a longer retention", gap.Where))
		if err := intake.Messages(ctx, []source.Message{gap}); err != nil {
			return err
		}
	}
	return r.consume(ctx)
}

// lane has the topic's id, since a topic that is made again counts from zero.
func (r *reader) lane(partition int32) string {
	return fmt.Sprintf("%s/%x/%d", r.name, r.id, partition)
}

// extent is what Kafka knows of the partitions.
type extent struct {
	starts, ends kadm.ListedOffsets
	committed    kadm.OffsetResponses
}

func (r *reader) extent(ctx context.Context, admin *kadm.Client) (e extent, err error) {
	var failures [3]error
	e.starts, failures[0] = admin.ListStartOffsets(ctx, r.name)
	e.ends, failures[1] = admin.ListEndOffsets(ctx, r.name)
	e.committed, failures[2] = admin.FetchOffsets(ctx, r.group)
	return e, r.explain(cmp.Or(failures[0], failures[1], unlessNew(failures[2]), e.starts.Error(), e.ends.Error(), e.committed.Error()))
}

// locate finds where each partition goes on. For messages that Kafka has deleted unread
// it returns an empty one, which the hub keeps as a rejected record.
func (r *reader) locate(ctx context.Context, admin *kadm.Client) (gaps []source.Message, err error) {
	e, err := r.extent(ctx, admin)
	if err != nil {
		return nil, err
	}
	known := false
	for partition := range r.partitions {
		start, end := e.starts[r.name][partition].Offset, e.ends[r.name][partition].Offset
		committed, inGroup := e.committed.Lookup(r.name, partition)
		inGroup = inGroup && committed.At >= 0
		next, inHub, err := r.intake.Next(r.lane(partition))
		switch {
		case err != nil:
			return nil, err
		case !inHub && inGroup && r.fromNow && committed.At <= end:
			next = committed.At
		case !inHub:
			next = start
		case next > end:
			return nil, wire.Errorf(wire.Conflict, "Kafka topic %s partition %d ends at offset %d, and the hub has read to %d, so Kafka has lost messages "+
				"and would give their offsets to others; rename the source to read the topic afresh", r.name, partition, end, next)
		case next+1 == start && inGroup && committed.At == start:
			next = start // what is gone was the marker at the end of a transaction
		}
		if next < start {
			where := fmt.Sprintf("topic %s partition %d offsets %d to %d, which Kafka deleted before the hub read them", r.name, partition, next, start-1)
			gaps = append(gaps, source.Message{Lane: r.lane(partition), Offset: start - 1, Where: where, Headers: map[string]string{source.TypeHeader: wire.JSON}})
		}
		r.next[partition], known = max(next, start), known || inHub || inGroup
	}
	if r.fromNow && !r.begun && !known {
		if err := admin.CommitAllOffsets(ctx, r.group, e.ends.Offsets()); err != nil {
			return nil, r.explain(err)
		}
		e.ends.Each(func(end kadm.ListedOffset) { r.next[end.Partition] = end.Offset })
	}
	r.begun = true
	return gaps, nil
}
