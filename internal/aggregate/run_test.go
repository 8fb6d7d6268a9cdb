package aggregate_test

// This file has the ways in which the tests run a plan: as a query, across partitions, and as a view.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/expr/exprtest"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
)

// flatFields is a schema whose fields are not nested. It stores the values of "status" in upper case, like an enum.
type flatFields map[string]expr.Kind

func (f flatFields) Resolve(path []string) ([]string, expr.Type, error) {
	name := expr.JoinPath(path)
	kind, found := f[name]
	if !found {
		return nil, expr.Type{}, fmt.Errorf("field %q is not in the schema", name)
	}
	typ := expr.Type{Kind: kind, Origin: name}
	if name == "status" {
		typ.Respell = func(literal string) (string, error) { return strings.ToUpper(literal), nil }
	}
	return path, typ, nil
}

// specOf returns a Spec whose columns are separated by semicolons.
func specOf(groupBy, selected, having string) aggregate.Spec {
	parse := func(text string) (columns query.NamedList) {
		for column := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
			columns = append(columns, query.ParseNamed(column))
		}
		return columns
	}
	return aggregate.Spec{GroupBy: parse(groupBy), Select: parse(selected), Having: having}
}

func compile(t testing.TB, spec aggregate.Spec, fields expr.Fields) *aggregate.Plan {
	t.Helper()
	plan, err := aggregate.Compile(spec, expr.Options{Fields: fields})
	testkit.Must(t, err)
	return plan
}

// remote returns a plan as another node compiles it.
func remote(t *testing.T, plan *aggregate.Plan) *aggregate.Plan {
	t.Helper()
	text, err := json.Marshal(plan.Portable())
	testkit.Must(t, err)
	var portable aggregate.Portable
	testkit.Must(t, json.Unmarshal(text, &portable))
	plan, err = portable.Compile(expr.Options{})
	testkit.Must(t, err)
	return plan
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 21)) }

// entries is a Sink that sorts in memory.
type entries [][2][]byte

func (e *entries) Add(key, value []byte) error {
	*e = append(*e, [2][]byte{bytes.Clone(key), bytes.Clone(value)})
	return nil
}

type closingSink interface {
	aggregate.Sink
	Close() error
}

// drain passes the entries to a sink in the order of their keys.
func (e *entries) drain(sink closingSink) error {
	slices.SortFunc(*e, func(a, b [2][]byte) int { return bytes.Compare(a[0], b[0]) })
	for _, entry := range *e {
		if err := sink.Add(entry[0], entry[1]); err != nil {
			return err
		}
	}
	return sink.Close()
}

// finish returns the rows of the entries as JSON.
func (e *entries) finish(plan *aggregate.Plan) (rows []string, err error) {
	err = e.drain(plan.NewFinisher(func(_ []byte, values []expr.Value) error {
		rows = append(rows, string(plan.AppendRow(nil, values)))
		return nil
	}))
	return rows, err
}

func columnsOf(random *rand.Rand, plan *aggregate.Plan, records []string) (columns []expr.Column) {
	for _, input := range plan.Inputs() {
		var values [][]byte
		for _, record := range records {
			values = append(values, rawjson.Member([]byte(record), input.Path[0]))
		}
		columns = append(columns, exprtest.RandomColumn(random, values, input.Type.Kind))
	}
	return columns
}

// addRecords adds each record once to one of some tables, in random batches, layouts and selections.
func addRecords(random *rand.Rand, plan *aggregate.Plan, tables []*aggregate.Table, records []string) error {
	for len(records) > 0 {
		batch := records[:1+random.IntN(min(len(records), 200))]
		records = records[len(batch):]
		selection := exprtest.RandomSelection(random, len(batch))
		others := expr.Bitmap{}.Reset(len(batch), nil)
		others.Subtract(selection)
		for _, part := range []expr.Bitmap{selection, others} {
			table := tables[random.IntN(len(tables))]
			if err := table.Add(columnsOf(random, plan, batch), len(batch), part); err != nil {
				return err
			}
		}
	}
	return nil
}

// inMemory runs a plan on three tables that do not spill.
func inMemory(t *testing.T, random *rand.Rand, plan *aggregate.Plan, records []string) ([]string, error) {
	t.Helper()
	tables := []*aggregate.Table{plan.NewTable(1<<30, nil), plan.NewTable(1<<30, nil), plan.NewTable(1<<30, nil)}
	if err := addRecords(random, plan, tables, records); err != nil {
		return nil, err
	}
	var lock sync.Mutex
	rows := map[string]string{}
	finished, err := aggregate.FinishTables(t.Context(), tables, func(_ int, group []byte, values []expr.Value) error {
		lock.Lock()
		defer lock.Unlock()
		rows[string(group)] = string(plan.AppendRow(nil, values))
		return nil
	})
	testkit.Equal(t, finished, true)
	return inKeyOrder(rows), err
}

func inKeyOrder(byKey map[string]string) (rows []string) {
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		rows = append(rows, byKey[key])
	}
	return rows
}

// acrossPartitions runs a plan on two partitions, each with two tables that spill all the time.
func acrossPartitions(t *testing.T, random *rand.Rand, plan *aggregate.Plan, records []string) ([]string, error) {
	t.Helper()
	var partials entries
	cut := random.IntN(len(records) + 1)
	for _, own := range [][]string{records[:cut], records[cut:]} {
		plan := remote(t, plan)
		var spilled entries
		tables := []*aggregate.Table{plan.NewTable(100, &spilled), plan.NewTable(4000, &spilled)}
		if err := addRecords(random, plan, tables, own); err != nil {
			return nil, err
		}
		for _, table := range tables {
			testkit.Must(t, table.Flush())
		}
		testkit.Must(t, spilled.drain(plan.NewCombiner(&partials)))
	}
	return partials.finish(plan)
}

// view keeps the encoded states and the sets of a retractable plan.
type view struct {
	t      *testing.T
	plan   *aggregate.Plan
	states map[string][]byte
	sets   map[string][]sortedSet
}

func newView(t *testing.T, spec aggregate.Spec, fields expr.Fields) *view {
	t.Helper()
	spec.Retractable = true
	return &view{t, compile(t, spec, fields), map[string][]byte{}, map[string][]sortedSet{}}
}

type sortedSet []string

func (s sortedSet) Len() int64 { return int64(len(s)) }

func (s sortedSet) Distinct() int64 { return int64(len(slices.Compact(slices.Clone(s)))) }

func (s sortedSet) At(rank int64) ([]byte, error) { return []byte(s[rank]), nil }

// apply adds or retracts a record by way of an encoded change, as another partition would send it.
func (v *view) apply(record string, sign int64) error {
	contribution, matched, err := v.plan.NewContributor().Append(nil, &expr.Record{Document: []byte(record)})
	if !matched {
		return err
	}
	key, arguments := aggregate.Split(contribution)
	group := string(key)
	state := v.plan.NewState()
	testkit.Must(v.t, state.Add(arguments, sign))
	change := state.Append(nil)
	state.Reset()
	if v.states[group] == nil {
		v.sets[group] = make([]sortedSet, v.plan.Sets())
	} else {
		testkit.Must(v.t, state.Merge(v.states[group]))
	}
	testkit.Must(v.t, state.Merge(change))
	v.states[group] = state.Append(nil)
	if state.Rows() == 0 {
		delete(v.states, group)
	}
	for i, set := range v.sets[group] {
		value := aggregate.SetValue(arguments, i)
		at, _ := slices.BinarySearch(set, string(value))
		switch {
		case value == nil:
		case sign > 0:
			v.sets[group][i] = slices.Insert(set, at, string(value))
		default:
			v.sets[group][i] = slices.Delete(set, at, at+1)
		}
	}
	return nil
}

func (v *view) rows() []string {
	rows := map[string]string{}
	for group, encoded := range v.states {
		state := v.plan.NewState()
		testkit.Must(v.t, state.Merge(encoded))
		var sets []aggregate.Set
		for _, set := range v.sets[group] {
			sets = append(sets, set)
		}
		values, passes, err := state.Finish([]byte(group), sets)
		testkit.Must(v.t, err)
		if passes {
			rows[group] = string(v.plan.AppendRow(nil, values))
		}
	}
	return inKeyOrder(rows)
}
