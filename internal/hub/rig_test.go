package hub_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/pipeline/sinkrunner"
	"github.com/freshet-hub/freshet/internal/pipeline/view"
	"github.com/freshet-hub/freshet/internal/pipeline/viewrunner"
	"github.com/freshet-hub/freshet/internal/testing/enginetest"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/streamtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// runInMemory runs a test in a synctest bubble, on a hub that has one partition in memory, no sinks and no APIs.
func runInMemory(t *testing.T, test func(t *testing.T, h *hub.Hub, partition *enginetest.Rig)) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		runner := viewrunner.New(r.Router)
		views, err := view.Open(r.Router, r.Streams, runner)
		testkit.Must(t, err)
		h := hub.New(hub.Options{
			Views:        views,
			ViewRunner:   runner,
			Router:       r.Router,
			Streams:      r.Streams,
			Uploads:      r.Uploads,
			Rejected:     r.Rejected,
			Metrics:      hub.NewMetrics(nil),
			QueryTimeout: time.Minute,
		})
		h.Sinks.Store(new(sinkrunner.Directory))
		test(t, h, r.Engines[0])
	})
}

func callerWithAdminOn(keys string) *auth.Caller {
	return auth.NewCaller("admin of "+keys, wire.Rights{Admin: []keyexpr.Expr{keyexpr.MustParse(keys)}})
}

// hubWithTokens starts a whole hub that requires a token.
func hubWithTokens(t *testing.T, settings string) *hubtest.Hub {
	t.Helper()
	h := hubtest.New(t, settings)
	h.AdminToken = "the-admin-token-of-the-tests"
	h.Restart()
	return h
}

// adminOf creates a token with the admin right on keys, and returns its secret.
func adminOf(t *testing.T, h *hubtest.Hub, name, keys string) string {
	t.Helper()
	made, err := h.CreateToken(t.Context(), name, wire.Rights{Admin: []keyexpr.Expr{keyexpr.MustParse(keys)}})
	testkit.Must(t, err)
	return made.Secret
}

// send makes a request such as "GET /healthz" on a new connection. The headers alternate between name and value.
func send(t *testing.T, url, line, body string, headers ...string) (status int, answer string) {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, url+path, strings.NewReader(body))
	testkit.Must(t, err)
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, string(text)
}

// firstEvent returns the oldest commit that a client's watch of keys delivers.
func firstEvent(t *testing.T, c *client.Client, keys string) wire.Event {
	t.Helper()
	for event, err := range c.Watch(t.Context(), keys, client.WatchOptions{From: "start"}) {
		testkit.Must(t, err)
		if len(event.Changes) > 0 {
			return event.Event
		}
	}
	t.Fatal("the watch ended")
	return wire.Event{}
}

func put(id, key, value string) wire.Commit {
	return wire.Commit{ID: id, Changes: []wire.Write{wire.Put(key, []byte(value))}}
}
