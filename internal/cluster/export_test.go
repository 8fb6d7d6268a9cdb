package cluster_test

import (
	"bytes"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func TestAnExportOverPartitionsIsThatOfASingleHub(t *testing.T) {
	c := startNodes(t, fakeKafka(t), 2, "spread: [wide]")
	single := hubtest.Start(t, "")
	both := []*hubtest.Hub{c.all[0], single}
	for _, h := range both {
		h.Define("wide", "wide/{id}", "int32 id = 1; int32 n = 2;")
		h.Load("wide", csv(0, 20000))
	}
	export := func(h *hubtest.Hub, members, format string) ([]byte, error) {
		q, err := query.Decode([]byte(`{"keys": "wide/*", ` + members + `}`))
		testkit.Must(t, err)
		var answer bytes.Buffer
		err = h.Export(t.Context(), *q, format, &answer)
		return answer.Bytes(), err
	}
	compare := func(members, format string) {
		t.Helper()
		want, err := export(single, members, format)
		testkit.Must(t, err)
		got, err := export(c.all[1], members, format)
		testkit.Must(t, err)
		if len(want) < 1000 || !bytes.Equal(got, want) {
			t.Errorf("%s as %s: the cluster gave %d bytes, and the single hub %d", members, format, len(got), len(want))
		}
	}
	compare(`"filter": null`, wire.CSV)
	compare(`"sort": [{"key": "n", "order": "DESC"}], "page": {"limit": 15000}`, wire.CSV)
	compare(`"select": {"m": "id % 7"}, "sort": [{"key": "m"}]`, wire.Parquet)
	compare(`"group_by": {"g": "id % 9000"}, "select": {"s": "sum(id)"}, "sort": [{"key": "s"}]`, wire.CSV)
	for _, h := range both {
		h.Set("wide/9999", `{"id": "text", "stray": true}`)
	}
	compare(`"filter": null`, wire.CSV)
	for _, node := range c.all {
		partial, err := export(node, `"select": {"m": "id % 7"}`, wire.CSV)
		testkit.ErrorHas(t, err, `"wide/9999"`)
		testkit.Equal(t, len(partial), 0)
	}
}
