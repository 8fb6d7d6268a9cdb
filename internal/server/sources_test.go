package server_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/freshet-hub/freshet/internal/hubtest"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// handSource hands its intake to the test.
type handSource struct {
	endpoint string
	intakes  chan source.Intake
}

func (s handSource) Endpoints() []string       { return []string{s.endpoint} }
func (handSource) Check(context.Context) error { return nil }

func (s handSource) Run(ctx context.Context, intake source.Intake) error {
	select {
	case s.intakes <- intake:
	case <-ctx.Done():
	}
	<-ctx.Done()
	return nil
}

// fed returns a hub with the streams "keyed" and "keyless", and what waits for the
// intake of its source, whose URL is like "hand:NAME".
func fed(t *testing.T, settings string) (*hubtest.Hub, func() source.Intake) {
	t.Helper()
	h, intakes := hubtest.New(t, ""), make(chan source.Intake)
	h.Sources = map[string]source.Connect{"hand": func(spec source.Spec) (source.Source, error) {
		return handSource{strings.Replace(spec.URL, "hand", "target", 1), intakes}, nil
	}}
	h.Restart()
	h.Define("keyed", "a/{id}", "int32 id = 1; string note = 2;")
	h.Define("keyless", "", "int32 id = 1; string note = 2;")
	h.Reconfigure(settings)
	return h, func() source.Intake { return <-intakes }
}

func sortedValues(h *hubtest.Hub, keys string) []string {
	return slices.Sorted(maps.Values(h.Dump(keys, "")))
}

func reasons(t *testing.T, h *hubtest.Hub, stream string) (list []string) {
	t.Helper()
	for r, err := range h.Rejected(t.Context(), stream) {
		testkit.Must(t, err)
		list = append(list, r.File+": "+r.Reason)
	}
	return list
}

func message(where, body string, headers ...string) source.Message {
	m := source.Message{ID: where, Where: where, Body: []byte(body), Headers: map[string]string{}}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers[pair[0]] = pair[1]
	}
	return m
}

func TestMessagesNameTheirStreamFormatAndSinksAndAreTakenOnce(t *testing.T) {
	h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: keyless, streams: [keyed]}]\nsinks: [{name: out, keys: '**', url: 'target:out'}, {name: other, keys: '**', url: 'target:other'}]")
	h.AwaitSink("other", wire.Live)
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	fmt.Fprint(zip, `{"id": 5}`)
	testkit.Must(t, zip.Close())
	batch := []source.Message{
		message("1", `{"id": 1}`),
		message("2", "id;note\n2;x\n3;y", "stream", "keyed", "content-type", "text/csv", "to", "out"),
		message("3", "\x08\x04", "content-type", "protobuf"),
		message("4", zipped.String(), "content-encoding", "gzip"),
		message("1", `{"id": 1}`),
	}
	testkit.Must(t, intake().Messages(t.Context(), batch))
	h.Crash()
	testkit.Must(t, intake().Messages(t.Context(), batch))
	testkit.Equal(t, sortedValues(h, "keyless/*"), []string{`{"id":1,"note":null}`, `{"id":4,"note":""}`, `{"id":5,"note":null}`})
	testkit.Equal(t, sortedValues(h, "a/*"), []string{`{"id":2,"note":"x"}`, `{"id":3,"note":"y"}`})
	testkit.Equal(t, []int{len(arrived(h, "out")), len(arrived(h, "other"))}, []int{5, 3})
}

func TestAMessageThatCannotBeReadIsKeptAndItsNeighboursGoOn(t *testing.T) {
	h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: keyed}]")
	testkit.Must(t, intake().Messages(t.Context(), []source.Message{
		message("field", `{"id": "x"}`),
		message("column", "id,colour\n7,red\n8,blue", "content-type", "csv"),
		message("stream", `{"id": 9}`, "stream", "keyless"),
		message("type", `{"id": 9}`, "content-type", "image/png"),
		message("sink", `{"id": 6}`, "to", "nowhere"),
		message("empty", ""),
		message("good", `{"id": 1}`),
	}))
	kept := reasons(t, h, "keyed")
	testkit.Equal(t, len(kept), 7)
	for i, words := range []string{"field: ", "colour", "colour", "may feed only keyed", "image/png", `no sink "nowhere"`, "empty: it is empty"} {
		testkit.ErrorHas(t, errors.New(kept[i]), words)
	}
	result, err := h.RetryRejected(t.Context(), "keyed", wire.Reading{IgnoreUnknown: true})
	testkit.Must(t, err)
	testkit.Equal(t, result.Rejected, 4)
	testkit.Equal(t, slices.Sorted(maps.Keys(h.Dump("**", ""))), []string{"a/1", "a/6", "a/7", "a/8"})
}

func records(from, to int) string {
	var lines strings.Builder
	for id := from; id < to; id++ {
		fmt.Fprintf(&lines, `{"id": %d, "note": "%0100d"}`+"\n", id, id)
	}
	return lines.String()
}

func TestALaneGoesOnInsideAMessageThatSpansCommits(t *testing.T) {
	h, intake := fed(t, "volumes: {db: 'test:db'}\ndefault_volume: db\nsources: [{name: in, url: 'hand:in', stream: keyless}]")
	batch := []source.Message{{Lane: "p0", Offset: 4, Body: []byte(records(0, 1))}, {Lane: "p0", Offset: 7, Body: []byte(records(1, 30_000))}}
	in := intake()
	ctx, cancel := context.WithCancel(t.Context())
	var post sync.WaitGroup
	post.Go(func() { _ = in.Messages(ctx, batch) }) // it is cut off
	testkit.Eventually(t, "some of it is logged", func() bool {
		next, ok, _ := in.Next("p0")
		return ok && next >= 7
	})
	cancel()
	post.Wait()
	h.Crash()
	in = intake()
	testkit.Must(t, in.Messages(t.Context(), batch))
	next, _, err := in.Next("p0")
	testkit.Must(t, err)
	testkit.Equal(t, []int{int(next), len(h.Dump("keyless/*", ""))}, []int{8, 30_000})
}

func object(name, generation string, content io.Reader) source.Object {
	return source.Object{Name: name, Generation: generation, Written: time.Unix(int64(name[0]), 0), Open: func(context.Context) (io.ReadCloser, error) { return io.NopCloser(content), nil }}
}

// drop offers an object, which is as old as the first letter of its name is low.
func drop(t *testing.T, in source.Intake, name, generation, text string) {
	t.Helper()
	whole := object(name, generation, nil)
	whole.Open = func(context.Context) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }
	testkit.Must(t, in.Object(t.Context(), whole))
}

func TestAnObjectIsLoadedOnceAndARewriteNeverDoublesRows(t *testing.T) {
	h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: keyless}]")
	all := records(0, 10_000)
	cut := io.MultiReader(strings.NewReader(all[:len(all)/2]), iotest.ErrReader(errors.New("the bucket hung up")))
	testkit.ErrorHas(t, intake().Object(t.Context(), object("a.jsonl", "1", cut)), "a.jsonl", "hung up")
	h.Crash()
	in := intake()
	drop(t, in, "a.jsonl", "1", all)
	wanted, err := in.Wants("a.jsonl", "1")
	testkit.Must(t, err)
	testkit.Equal(t, wanted, false)
	drop(t, in, "a.jsonl", "touched", all)
	drop(t, in, "a.jsonl", "grown", all+records(10_000, 10_001))
	testkit.Equal(t, len(h.State().Sources[0].Reports), 0)
	drop(t, in, "a.jsonl", "rewritten", records(5, 20_000))
	testkit.Equal(t, len(h.Dump("keyless/*", "")), 10_001)
	testkit.ErrorHas(t, errors.New(h.State().Sources[0].Reports[0]), "a.jsonl: it was rewritten", "double")
}

func TestAnUnreadableObjectIsReportedAndLoadedOnceItsStreamIsMended(t *testing.T) {
	h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: keyed}]")
	in := intake()
	drop(t, in, "a.csv", "1", "id,note\n1,x")
	h.Set("a/1", "edited")
	drop(t, in, "a.csv", "2", "id,note\n1,x")
	drop(t, in, "b.csv", "1", "id,note,colour\n2,x,red")
	drop(t, in, "c.xlsx", "1", "PK")
	drop(t, in, "d", "1", "?")
	testkit.ErrorHas(t, errors.New(fmt.Sprint(h.State().Sources[0].Reports)), "b.csv", "colour", "c.xlsx: it is a spreadsheet", "d: its name does not tell")
	h.Define("keyed", "a/{id}", "int32 id = 1; string note = 2; string colour = 3;")
	drop(t, in, "b.csv", "1", "id,note,colour\n2,x,red")
	testkit.Equal(t, len(h.State().Sources[0].Reports), 2)
	testkit.ErrorHas(t, errors.New(fmt.Sprint(sortedValues(h, "a/*"))), `{"id":1,"note":"x"`, `"red"`)
}

func TestEachObjectOfASnapshotSourceReplacesTheStream(t *testing.T) {
	h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: keyed, mode: snapshot}]")
	in := intake()
	drop(t, in, "0.csv", "1", "id,colour\n9,red")
	drop(t, in, "1.csv", "1", "id\n1\n2\n3")
	drop(t, in, "2.csv", "1", "id\n2\n3\n4")
	h.Define("keyed", "a/{id}", "int32 id = 1; string note = 2; string colour = 3;")
	drop(t, in, "0.csv", "1", "id,colour\n9,red")
	drop(t, in, "1.csv.csv", "1", "id\n1\n2\n3")
	testkit.Equal(t, slices.Sorted(maps.Keys(h.Dump("a/*", ""))), []string{"a/2", "a/3", "a/4"})
	drop(t, in, "3.csv", "1", "id\n2")
	testkit.ErrorHas(t, errors.New(fmt.Sprint(h.State().Sources[0].Reports)), "3.csv: 2 keys that it lacks were not deleted")
}

func TestAnOlderObjectNeverUndoesANewerOneUnasked(t *testing.T) {
	for _, mode := range []string{"append", "snapshot"} {
		t.Run(mode, func(t *testing.T) {
			h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: keyed, mode: "+mode+"}]")
			in := intake()
			offer := func() {
				drop(t, in, "0.csv", "1", "id,colour\n1,zero")
				drop(t, in, "1.csv", "1", "id,note\n1,one")
				drop(t, in, "2.csv", "1", "id,colour\n1,two")
				drop(t, in, "3.csv", "1", "id,colour\n1,three")
			}
			offer()
			h.Define("keyed", "a/{id}", "int32 id = 1; string note = 2; string colour = 3;")
			drop(t, in, "0.csv", "1", "id,colour\n1,zero")
			testkit.ErrorHas(t, errors.New(h.Dump("a/*", "")["a/1"]+h.State().Sources[0].Reports[0]), `"one"`, "0.csv: it is older than 1.csv")
			offer()
			testkit.ErrorHas(t, errors.New(h.Dump("a/*", "")["a/1"]), `"three"`)
		})
	}
}

func TestAnObjectThatIsLoadedAgainClearsOnlyItsOwnRejections(t *testing.T) {
	for _, stream := range []string{"keyed", "keyless"} {
		h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: "+stream+"}]")
		in := intake()
		drop(t, in, "1.csv", "1", "id\nfirst")
		drop(t, in, "2.csv", "1", "id\nsecond")
		drop(t, in, "1.csv", "2", "id\n1\nthird")
		left := reasons(t, h, stream)
		testkit.Equal(t, len(left), 2)
		testkit.ErrorHas(t, errors.New(fmt.Sprint(left)), "second", "third")
	}
}

func TestASinkThatWouldFeedItsOwnSourceIsRefused(t *testing.T) {
	const sources = "sources: [{name: one, url: 'hand:out', stream: keyed}, {name: two, url: 'hand:other', stream: keyless}]\n"
	h, _ := fed(t, outVolumes+sources)
	_, err := h.DefineSink(t.Context(), "s", wire.Sink{Stream: "keyed", Volume: "out"})
	testkit.ErrorHas(t, err, `sink "s" writes where source "one" reads`)
	addSink(t, h, "there", wire.Sink{Stream: "keyed", Volume: "other"})
	_, err = h.DefineSink(t.Context(), "back", wire.Sink{Stream: "keyless", Volume: "out"})
	testkit.ErrorHas(t, err, "round for ever", `source "one"`, `source "two"`)
	h.Settings += "sinks: [{name: back, stream: keyless, volume: out}]"
	testkit.ErrorHas(t, h.TryStart(), "round for ever")
}

func TestAMessageOfTheHubsOwnSinkIsNotFedBackToIt(t *testing.T) {
	h, intake := fed(t, "sources: [{name: in, url: 'hand:alias', stream: keyed}]\nsinks: [{name: out, keys: 'a/*', url: 'target:out'}]")
	id := fmt.Sprintf("%016x", h.State().Log.Head.Log)
	testkit.Must(t, intake().Messages(t.Context(), []source.Message{
		message("own", `{"id": 1}`, source.HubHeader, id, source.SinkHeader, "out"),
		message("another hub's", `{"id": 2}`, source.HubHeader, "1", source.SinkHeader, "out"),
	}))
	testkit.Equal(t, len(h.Dump("a/*", "")), 1)
	testkit.ErrorHas(t, errors.New(reasons(t, h, "keyed")[0]), "its own output")
}
