package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/internal/sink/message"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/wire"
)

const (
	pollRecords = 20_000
	fetchBytes  = 4 << 20
	// The client reconnects in silence, so the topic is probed. That also gives the lag.
	probeEvery = time.Second
)

var errMadeAgain = errors.New("it was deleted and made again; the new one will be read from its start")

// reader is one run of a source.
type reader struct {
	*feeder
	layout
	intake source.Intake
	client *kgo.Client

	mu sync.Mutex
	// next has the offset that each partition goes on from.
	next map[int32]int64
	// owned is how many partitions the group gave it last, or -1 before it has joined.
	owned int

	batch []source.Message
}

// consume joins the group as a static member. After a crash that takes the old member's
// place at once, and a second hub with the same group is noticed rather than given half
// of the messages.
func (r *reader) consume(ctx context.Context) (err error) {
	r.owned = -1
	group, ctx := errgroup.WithContext(ctx)
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	r.client, err = r.connect(life, kgo.ConsumeTopics(r.name), kgo.ConsumerGroup(r.group), kgo.InstanceID("freshet-"+r.source),
		kgo.Balancers(kgo.RangeBalancer()), kgo.OnPartitionsAssigned(r.assigned), kgo.AdjustFetchOffsetsFn(r.resume),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		// The markers of transactions take offsets, which would otherwise count as lag.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxBytes(fetchBytes))
	if err != nil {
		end()
		return err
	}
	defer func() {
		defer end()
		// Closing commits what is marked, and must not wait long for a broker that is down.
		defer time.AfterFunc(time.Second, end).Stop()
		r.client.Close()
	}()
	group.Go(func() (err error) {
		for err == nil {
			err = r.poll(ctx)
		}
		return err
	})
	group.Go(func() error { return r.watch(ctx) })
	return group.Wait()
}

func (r *reader) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owned = len(partitions[r.name])
}

// resume puts the hub's offsets in place of the group's. A new partition starts at zero.
func (r *reader) resume(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for partition := range offsets[r.name] {
		offsets[r.name][partition] = kgo.NewOffset().At(r.next[partition])
	}
	return offsets, nil
}

// poll logs what has been fetched. Any error ends the run, and the next one finds its place anew.
func (r *reader) poll(ctx context.Context) (err error) {
	fetches := r.client.PollRecords(ctx, pollRecords)
	if err := fetches.Err(); err != nil {
		return r.explain(err)
	}
	var lasts []*kgo.Record
	for _, fetch := range fetches {
		for _, fetched := range fetch.Topics {
			if fetched.TopicID != r.id && fetched.TopicID != [16]byte{} {
				return r.explain(errMadeAgain)
			}
			for _, p := range fetched.Partitions {
				if len(p.Records) > 0 {
					r.gather(p.Partition, p.Records)
					lasts = append(lasts, p.Records[len(p.Records)-1])
				}
			}
		}
	}
	if len(r.batch) > 0 {
		if err := r.intake.Messages(ctx, r.batch); err != nil {
			return err
		}
	}
	clear(r.batch)
	r.batch = r.batch[:0]
	r.client.MarkCommitRecords(lasts...)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, last := range lasts {
		r.next[last.Partition] = last.Offset + 1
	}
	return nil
}

// heeded are the headers that the hub reads.
var heeded = [...]string{source.StreamHeader, source.TypeHeader, source.EncodingHeader, source.ToHeader, source.HubHeader, source.SinkHeader, message.OpHeader}

// gather adds the records of one partition to the batch. Neighbours mostly have the same
// headers, and then share them.
func (r *reader) gather(partition int32, records []*kgo.Record) {
	lane, where := r.lane(partition), fmt.Appendf(nil, "topic %s partition %d offset ", r.name, partition)
	var headers map[string]string
	var last [len(heeded)][]byte
	wasTombstone := false
	for _, record := range records {
		if record.Attrs.IsControl() {
			continue
		}
		var values [len(heeded)][]byte
		for _, h := range record.Headers {
			for i, name := range heeded {
				if len(h.Key) == len(name) && strings.EqualFold(h.Key, name) {
					values[i] = h.Value
				}
			}
		}
		if tombstone := record.Value == nil; headers == nil || tombstone != wasTombstone || !slices.EqualFunc(values[:], last[:], bytes.Equal) {
			headers, last, wasTombstone = make(map[string]string, len(heeded)), values, tombstone
			for i, name := range heeded {
				headers[name] = string(values[i])
			}
			message.Received(headers, tombstone)
		}
		where = slices.Grow(where, 20)
		r.batch = append(r.batch, source.Message{
			Lane: lane, Offset: record.Offset, Where: string(strconv.AppendInt(where, record.Offset, 10)), Body: record.Value, Headers: headers,
			Sent: record.Timestamp,
		})
	}
}

// watch reports the lag, or why there is none to report, until the topic is another.
func (r *reader) watch(ctx context.Context) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, probeEvery) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		if err := r.probe(ctx); errors.Is(err, errMadeAgain) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		} else if err != nil {
			r.intake.Trouble(err)
		}
	}
}

func (r *reader) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	now, err := r.describe(ctx, r.client, kmsg.ACLOperationRead)
	if err != nil {
		return err
	} else if now.id != r.id {
		return r.explain(errMadeAgain)
	}
	r.mu.Lock()
	next, owned := maps.Clone(r.next), r.owned
	r.mu.Unlock()
	switch {
	case owned < 0:
		return nil
	case owned < int(r.partitions):
		return wire.Errorf(wire.Conflict, "group %s gave the hub %d of the %d partitions of Kafka topic %s; "+
			"another consumer is in it, so give the source its own with the setting group", r.group, owned, r.partitions, r.name)
	case owned < int(now.partitions):
		r.client.ForceMetadataRefresh()
	}
	ends, err := kadm.NewClient(r.client).ListCommittedOffsets(ctx, r.name)
	if err = cmp.Or(err, ends.Error()); err != nil {
		return r.explain(err)
	}
	lag := int64(0)
	ends.Each(func(end kadm.ListedOffset) { lag += max(0, end.Offset-next[end.Partition]) })
	r.intake.Well(lag)
	return nil
}
