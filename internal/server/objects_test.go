package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/testkit"
)

func object(name, generation string, content io.Reader) source.Object {
	return source.Object{
		Name: name, Generation: generation, Written: time.Unix(int64(name[0]), 0),
		Open:   func(context.Context) (io.ReadCloser, error) { return io.NopCloser(content), nil },
		Beside: func(context.Context, string, string) (bool, error) { return true, nil },
	}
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
	testkit.ErrorHas(t, errors.New(fmt.Sprint(h.State().Sources[0].Reports)), "3.csv: 2 keys that it lacks were not deleted", "freshet load keyed FILE --replace --force")
	drop(t, in, "4.csv", "1", "id\n2\n3\nx")
	testkit.ErrorHas(t, errors.New(fmt.Sprint(h.State().Sources[0].Reports)), "4.csv: 1 keys that it lacks were not deleted", "freshet rejected keyed")
	drop(t, in, "5.csv", "1", "id"+strings.Repeat("\nx", 200))
	testkit.ErrorHas(t, errors.New(fmt.Sprint(h.State().Sources[0].Reports)), "the rest was not read; mend the file or the stream")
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

func TestAnObjectSettlesItsNumbersAndDatesAsALoadDoes(t *testing.T) {
	many := func(row string) string {
		var rows strings.Builder
		for id := range 30_000 {
			fmt.Fprintf(&rows, "%d,%s\n", 10+id, row)
		}
		return rows.String()
	}
	for name, c := range map[string]struct {
		key, mode, rows, want string
		count, rejected       int
	}{
		"a later comma":       {"", "append", "1,\"1,234\",\n2,\"0,5\",\n", `"n":1.234,`, 2, 0},
		"a later point":       {"p/{id}", "snapshot", "1,\"1,234\",\n2,0.5,\n", `"n":1234,`, 2, 0},
		"a later day":         {"p/{id}", "append", "1,1,03/04/2025\n2,1,25/04/2025\n", `"2025-04-03"`, 2, 0},
		"after many commits":  {"", "append", many("1,") + "1,\"1,234\",\n2,\"0,5\",\n", `"n":1.234,`, 30_002, 0},
		"misread for a while": {"p/{id}", "append", "1,1.234,\n" + many("1,") + "2,\"0,5\",\n", `"n":1234,`, 30_002, 0},
		"nothing settles it":  {"", "append", "1,\"1,234\",\n2,7,\n", `"n":7,`, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			h, intake := fed(t, "sources: [{name: in, url: 'hand:in', stream: p, mode: "+c.mode+"}]")
			h.Define("p", c.key, "int32 id = 1; double n = 2; google.type.Date day = 3;")
			drop(t, intake(), "a.csv", "1", "id,n,day\n"+c.rows)
			values := sortedValues(h, "p/*")
			testkit.Equal(t, []int{len(values), len(reasons(t, h, "p")), len(h.State().Sources[0].Reports)}, []int{c.count, c.rejected, 0})
			testkit.ErrorHas(t, errors.New(values[0]), c.want)
		})
	}
}
