package rest_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/admit"
	"github.com/freshet-hub/freshet/internal/hubtest"
	"github.com/freshet-hub/freshet/internal/rest"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

func TestNeitherIdleNorBusyConnectionsLockOutHealthOrRevocation(t *testing.T) {
	const limit = 5
	h := hubtest.New(t, "")
	h.AdminToken = "the-admin-token-of-the-tests"
	h.Restart()
	greedy, err := h.CreateToken(t.Context(), "greedy", wire.Rights{Read: []keyexpr.Expr{keyexpr.MustParse("a/**")}})
	testkit.Must(t, err)
	server := httptest.NewUnstartedServer(rest.NewHandler(h.Hub, testkit.Logger(), time.Minute))
	server.Listener = admit.NewConnections(limit, testkit.Logger()).Listen(server.Listener)
	server.Start()
	t.Cleanup(server.Close)
	dial := func() net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
		testkit.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	ask := func(line, secret string) int {
		conn := dial()
		fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer %s\r\n\r\n", line, secret)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // a watch has to stay open
		testkit.Must(t, err)
		return response.StatusCode
	}

	for range limit {
		testkit.Equal(t, ask("GET /v1/watch/a/**", greedy.Secret), http.StatusOK)
	}
	for range 300 {
		dial()
	}
	testkit.Equal(t, ask("GET /v1/keys/k", h.AdminToken), http.StatusTooManyRequests)
	testkit.Equal(t, ask("GET /healthz", ""), http.StatusOK)
	testkit.Equal(t, ask("DELETE /v1/tokens/greedy", h.AdminToken), http.StatusNoContent)
	testkit.Eventually(t, "its watches have ended", func() bool { return ask("GET /v1/keys/k", h.AdminToken) == http.StatusNotFound })
}
