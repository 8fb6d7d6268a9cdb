package client_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func TestAnExportIsRetriedOnlyUntilItsAnswerBegins(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) > 1 {
			w.Header().Set("Content-Type", wire.JSONLines)
			_, _ = io.WriteString(w, `{"value":{"n":1}}`+"\n")
			w.(http.Flusher).Flush()
		}
		panic(http.ErrAbortHandler)
	}))
	defer server.Close()
	hub, err := client.New(server.URL, client.Options{})
	testkit.Must(t, err)
	defer hub.Close()
	var values []string
	var last error
	for row, err := range hub.ExportRows(t.Context(), query.Query{Keys: keyexpr.MustParse("a/*")}) {
		values = append(values, string(row.Value))
		last = err
	}
	testkit.Equal(t, values, []string{`{"n":1}`, ""})
	testkit.Equal(t, []any{errors.Is(last, client.ErrCutOff), requests.Load()}, []any{true, int32(2)})
}

func TestThePageOfAnOlderHubIsNotTakenForAnExport(t *testing.T) {
	hub := scripted(t, func(int) (int, string) { return http.StatusOK, `{"results":[]}` })
	err := hub.Export(t.Context(), query.Query{Keys: keyexpr.MustParse("a/*")}, wire.CSV, io.Discard)
	testkit.ErrorHas(t, err, "upgrade")
}
