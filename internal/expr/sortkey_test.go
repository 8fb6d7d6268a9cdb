package expr_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/expr/exprtest"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

// checkSortKeys checks that the keys of some JSON values keep their order, and give the values back.
func (g generator) checkSortKeys(t *testing.T, values [][]byte, kind, keyKind expr.Kind) {
	t.Helper()
	column := exprtest.RandomColumn(g.Rand, values, kind)
	keys := make([][]byte, len(values))
	for i, json := range values {
		v := expr.FromJSON(json, kind)
		keys[i] = expr.AppendSortKey(nil, v, keyKind)
		testkit.Equal(t, column.AppendSortKey(nil, i, keyKind), keys[i])
		back, rest := expr.CutSortKey(append(bytes.Clone(keys[i]), "\xffrest"...), keyKind)
		if back.Failed() || expr.Order(back, v) != 0 || string(rest) != "\xffrest" {
			t.Fatalf("%s comes back as %s, followed by %q", json, back.AppendJSON(nil), rest)
		}
		for size := range len(keys[i]) {
			cut, _ := expr.CutSortKey(keys[i][:size], keyKind)
			testkit.Equal(t, cut.Failed(), true)
		}
		for j, other := range values[:i] {
			if bytes.Compare(keys[i], keys[j]) != expr.Order(v, expr.FromJSON(other, kind)) {
				t.Fatalf("the keys of %s and %s are not in their order", json, other)
			}
		}
	}
}

func TestSortKeysKeepTheOrderAndTheValues(t *testing.T) {
	g := seeded(4)
	rows := g.rows(200)
	mixed := bytes.Fields([]byte(`1 1.0 10e-1 -0 0.00 1e400 -1e400 1e-400 -1e-400 "\u0000" "a\u0000" "a"`))
	for _, column := range testColumns {
		var values [][]byte
		for _, row := range rows {
			values = append(values, rawjson.Member([]byte(row), column.name))
		}
		g.checkSortKeys(t, values, column.kind, column.kind)
		g.checkSortKeys(t, values, column.kind, expr.Any)
		mixed = append(mixed, values[:20]...)
	}
	g.checkSortKeys(t, mixed, expr.Any, expr.Any)
	durations := bytes.Fields([]byte(`"-1.5s" "-1s" "0s" "0.000000001s" "315576000000s"`))
	g.checkSortKeys(t, durations, expr.Duration, expr.Duration)
}

func TestAValueWithoutASchemaHasTheSortKeyOfAnIndex(t *testing.T) {
	for json := range strings.FieldsSeq(`null true false 0 -1.50 1e-7 1e400 "a\u0000é" [1] {}`) {
		key := expr.AppendSortKey(nil, expr.FromJSON([]byte(json), expr.Any), expr.Any)
		testkit.Equal(t, key, rawjson.AppendOrdered(nil, []byte(json)))
	}
}
