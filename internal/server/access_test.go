package server_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/api/rest"
	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const rootSecret = "the-admin-token-of-the-tests"

// guarded starts a hub that requires tokens. Its client has the admin token.
func guarded(t *testing.T, settings string) *hubtest.Hub {
	t.Helper()
	h := hubtest.New(t, settings)
	h.AdminToken = rootSecret
	h.Restart()
	return h
}

// token creates a token with rights such as "read a/** write b/*", and returns its secret.
func token(t *testing.T, h *hubtest.Hub, name, grants string) string {
	t.Helper()
	var rights wire.Rights
	lists := map[string]*[]keyexpr.Expr{"read": &rights.Read, "write": &rights.Write, "admin": &rights.Admin}
	for grant := range slices.Chunk(strings.Fields(grants), 2) {
		*lists[grant[0]] = append(*lists[grant[0]], keyexpr.MustParse(grant[1]))
	}
	made, err := h.CreateToken(t.Context(), name, rights)
	testkit.Must(t, err)
	return made.Secret
}

// These are the lists of tokens that may call a route.
const (
	readers  = "reader admin root"
	writers  = "writer admin root"
	admins   = "admin root"
	involved = "reader writer part admin root"
	anyToken = involved + " stranger"
)

// access is a call of a route, the tokens that may make it, and the status that those tokens get. An empty path means
// the path of the route itself.
type access struct {
	path, body string
	status     int
	allowed    string
}

func TestEveryRouteAgainstEveryKindOfToken(t *testing.T) {
	const rename = `{"field": "id", "rename_to": "no", "dry_run": true}`
	t.Parallel()
	stream := `{"schema": "syntax = 'proto3'; message M { int32 id = 1; }", "key": "a/s/{id}"}`
	view := `{"from": "a/in/*", "key": "a/v/{id}"}`
	commit := `{"changes": [{"op": "delete", "key": "a/s/1"}, {"op": "delete", "key": "a/k"}]}`
	table := map[string]access{
		"GET /v1/keys/{key}":    {"/v1/keys/a/k", "", 200, readers},
		"PUT /v1/keys/{key}":    {"/v1/keys/a/k", "1", 200, writers},
		"DELETE /v1/keys/{key}": {"/v1/keys/a/k", "", 200, writers},
		"POST /v1/commit":       {"", commit, 200, writers},
		"POST /v1/commits":      {"", `{"commits": []}`, 202, anyToken},
		"POST /v1/query":        {"", `{"keys": "a/**", "explain": true}`, 200, readers + " part"},
		"GET /v1/query":         {"/v1/query?keys=a/**&format=csv", "", 200, readers + " part"},
		"GET /v1/watch/{key}":   {"/v1/watch/a/**", "", 200, readers + " part"},

		"GET /v1/streams":                         {"", "", 200, anyToken},
		"GET /v1/streams/{name}":                  {"/v1/streams/s", "", 200, involved},
		"PUT /v1/streams/{name}":                  {"/v1/streams/s", stream, 200, admins},
		"DELETE /v1/streams/{name}":               {"/v1/streams/s", "", 204, admins},
		"POST /v1/streams/{name}/fields":          {"/v1/streams/s/fields", rename, 200, admins},
		"POST /v1/streams/{name}/records":         {"/v1/streams/s/records", `{"id": 2}`, 200, writers},
		"DELETE /v1/streams/{name}/uploads/{key}": {"/v1/streams/s/uploads/u", "", 204, writers + " part"},
		"GET /v1/streams/{name}/earlier":          {"/v1/streams/s/earlier", "", 200, involved},
		"GET /v1/streams/{name}/rejected":         {"/v1/streams/s/rejected", "", 200, readers},
		"DELETE /v1/streams/{name}/rejected":      {"/v1/streams/s/rejected", "", 200, writers},
		"POST /v1/streams/{name}/rejected/retry":  {"/v1/streams/s/rejected/retry", "", 200, admins},
		"POST /v1/infer":                          {"", `{"id": 2}`, 200, anyToken},

		"GET /v1/views":           {"", "", 200, anyToken},
		"GET /v1/views/{name}":    {"/v1/views/v", "", 200, "reader writer admin root"},
		"PUT /v1/views/{name}":    {"/v1/views/v", view, 200, admins},
		"DELETE /v1/views/{name}": {"/v1/views/v", "", 204, admins},

		"GET /v1/sinks":                        {"", "", 200, anyToken},
		"GET /v1/sinks/{name}":                 {"/v1/sinks/out", "", 200, readers},
		"PUT /v1/sinks/{name}":                 {"/v1/sinks/spare", `{"keys": "a/**", "volume": "out"}`, 200, "root"},
		"DELETE /v1/sinks/{name}":              {"/v1/sinks/out", "", 409, "root"},
		"GET /v1/sinks/{name}/rejected":        {"/v1/sinks/out/rejected", "", 200, readers},
		"DELETE /v1/sinks/{name}/rejected":     {"/v1/sinks/out/rejected", "", 200, admins},
		"POST /v1/sinks/{name}/rejected/retry": {"/v1/sinks/out/rejected/retry", "", 200, admins},

		"POST /v1/storages/{name}/align": {"/v1/storages/a/align?with=a", "", 400, admins},
		"POST /v1/sources/{name}/reseed": {"/v1/sources/none/reseed", "", 404, "root"},
		"POST /v1/sources/{name}/replay": {"/v1/sources/none/replay", "", 404, anyToken},
		"POST /v1/sources/{name}/verify": {"/v1/sources/none/verify", "", 404, anyToken},
		"POST /v1/sources/{name}/forget": {"/v1/sources/none/forget", "", 404, "root"},
		"DELETE /v1/sources/{name}":      {"/v1/sources/none", "", 404, "root"},
		"POST /v1/link":                  {"", `{"keys": "a/**"}`, 200, readers},

		"GET /v1/tokens":           {"", "", 200, admins + " stranger"},
		"POST /v1/tokens":          {"", `{"name": "made", "read": ["a/**"]}`, 200, admins},
		"DELETE /v1/tokens/{name}": {"/v1/tokens/spare", "", 204, admins},

		"POST /v1/tokens/{name}/resume": {"/v1/tokens/spare/resume", "", 200, admins},

		"GET /v1/status":          {"", "", 200, anyToken},
		"GET /metrics":            {"", "", 200, anyToken},
		"GET /debug/pprof/{name}": {"/debug/pprof/heap", "", 200, "root"},
		"GET /healthz":            {"", "", 200, anyToken + " none wrong revoked"},
		"GET /readyz":             {"", "", 200, anyToken + " none wrong revoked"},
		"GET /v1/openapi.json":    {"", "", 200, anyToken + " none wrong revoked"},
	}
	maps.Copy(table, storageAccess)
	maps.Copy(table, backupAccess)
	maps.Copy(table, browseAccess)
	maps.Copy(table, historyAccess)
	h := guarded(t, `
storages: [{name: a, keys: 'a/**', history: 1h}]
volumes: {out: 'target:out'}
sinks: [{name: out, keys: 'a/**', volume: out}]`)
	a := newAPI(t, h)
	secrets := map[string]string{"none": "", "wrong": "freshet_WRONG", "root": rootSecret}
	for name, grants := range map[string]string{
		"revoked": "admin **", "reader": "read a/**", "writer": "write a/**", "admin": "admin a/**",
		"part": "read a/s/1 write a/s/1", "stranger": "admin b/**",
	} {
		secrets[name] = token(t, h, name, grants)
	}
	testkit.Must(t, h.RevokeToken(t.Context(), "revoked"))

	for _, route := range rest.Routes() {
		row, known := table[route.Method+" "+route.Path]
		if !known {
			t.Fatalf("%s %s is not in this table; say who may call it", route.Method, route.Path)
		}
		for kind, secret := range secrets {
			h.Set("a/k", "1")
			a.want(200, "", "PUT /v1/streams/s", stream, "Authorization: Bearer "+rootSecret)
			a.want(200, "", "PUT /v1/views/v", view, "Authorization: Bearer "+rootSecret)
			for _, name := range []string{"made", "spare"} {
				_ = h.RevokeToken(t.Context(), name) // The token may not exist.
			}
			token(t, h, "spare", "read a/k")
			want := http.StatusUnauthorized
			switch {
			case slices.Contains(strings.Fields(row.allowed), kind):
				want = row.status
			case slices.Contains(strings.Fields(anyToken), kind):
				want = http.StatusForbidden
			}
			line := route.Method + " " + cmp.Or(row.path, route.Path)
			got := a.do(line, row.body, "Authorization: Bearer "+secret, "Content-Type: application/json")
			if got.status != want {
				t.Errorf("%s with the token %q gave %d %s, want %d", line, kind, got.status, got.body, want)
			}
		}
	}
	testkit.Equal(t, len(table), len(rest.Routes()))
}

func TestAWideRequestShowsOnlyWhatTheTokenMayRead(t *testing.T) {
	t.Parallel()
	h := guarded(t, "storages: [{name: secret-store, keys: 'b/**'}]")
	h.Define("secret-stream", "b/{id}", "int32 id = 1; string secret_field = 2;")
	h.Load("secret-stream", "id,secret_field\n1,x\n")
	h.Set("a/1", "1", "a/2", "2", "a/2/deeper", "3", "c", "4")
	secret := token(t, h, "narrow", "read a/* write c")
	narrow := h.As(token(t, h, "reader", "read a/*"))

	q := keys("**")
	q.Limit = 1
	q.Sort = []query.Sort{query.ParseSort("secret_feld")}
	var seen []string
	for row, err := range narrow.Rows(t.Context(), q) {
		testkit.Must(t, err)
		seen = append(seen, row.Key)
	}
	testkit.Equal(t, seen, []string{"a/1", "a/2"})
	q.Count = true
	q.Explain = true
	result, err := narrow.Query(t.Context(), q)
	testkit.Must(t, err)
	testkit.Equal(t, []any{*result.Count, len(result.Explain), result.Explain[0].Fetched}, []any{2, 1, 2})

	next := watch(t, narrow, "**", client.WatchOptions{From: "snapshot"})
	testkit.Equal(t, []string{nextChanges(t, next), nextChanges(t, next)}, []string{"put a/1 1; put a/2 2", ""})
	h.Set("b/2", "hidden")
	h.Set("b/3", "hidden", "a/3", "3")
	testkit.Equal(t, nextChanges(t, next), "put a/3 3")

	a := newAPI(t, h)
	for _, line := range []string{"GET /v1/status", "GET /v1/streams", "GET /metrics"} {
		a.want(200, "secret-stream", line, "", "Authorization: Bearer "+rootSecret)
		body := a.want(200, "", line, "", "Authorization: Bearer "+secret).body
		testkit.Equal(t, strings.Contains(body, "secret-stream"), false)
	}
}

func TestAnUploadIsLimitedToTheKeysThatItsTokenMayWrite(t *testing.T) {
	t.Parallel()
	h := guarded(t, "")
	h.Define("s", "t/{tenant}/{id}", "string tenant = 1; int32 id = 2; int32 n = 3;")
	acme := h.As(token(t, h, "acme", "write t/acme/**"))
	_, err := acme.Upload(t.Context(), "s", hubtest.Input(wire.CSV, "tenant,id,n\nother,1,1\nacme,1,1\n"))
	wantCode(t, err, wire.Forbidden)
	testkit.ErrorHas(t, err, "line 2", "t/other/1")

	replace := hubtest.Input(wire.CSV, "tenant,id,n\nacme,1,1\n")
	replace.Mode = wire.ModeReplace
	_, err = acme.Upload(t.Context(), "s", replace)
	wantCode(t, err, wire.Forbidden)
}

func TestCommitIDsAreEachTokensOwn(t *testing.T) {
	t.Parallel()
	h := guarded(t, "")
	for _, name := range []string{"a", "b"} {
		commit := wire.Commit{ID: "1", Changes: []wire.Write{wire.Put(name, nil)}}
		_, err := h.As(token(t, h, name, "write "+name)).Commit(t.Context(), commit)
		testkit.Must(t, err)
	}
	testkit.Equal(t, len(h.Dump("*", "")), 2)
}

func TestTokensLockOutAnonymousCallersEndOpenWatchesAndAreStoredHashed(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t, "")
	anonymous := watch(t, h.Client, "**", client.WatchOptions{})
	_, err := h.CreateToken(t.Context(), "reader", wire.Rights{Read: []keyexpr.Expr{keyexpr.MustParse("**")}})
	testkit.ErrorHas(t, err, "first token")
	admin := token(t, h, "admin", "admin **")
	_, err = anonymous()
	wantCode(t, err, wire.Unauthenticated)

	h.Crash()
	testkit.Equal(t, h.Value("k"), "[unauthenticated]")
	h.Client = h.As(admin)
	reader := watch(t, h.As(token(t, h, "reader", "read **")), "**", client.WatchOptions{})
	testkit.Must(t, h.RevokeToken(t.Context(), "reader"))
	h.Set("k", "after the revocation")
	_, err = reader()
	testkit.ErrorHas(t, err, "revoked")

	// The hub still requires a token after the last one is revoked. The admin token is the way back in.
	testkit.Must(t, h.RevokeToken(t.Context(), "admin"))
	h.Restart()
	testkit.Equal(t, h.Value("k"), "[unauthenticated]")
	h.AdminToken = rootSecret
	h.Restart()
	testkit.Equal(t, h.Value("k"), "after the revocation")

	names, err := h.FS.List("/data/log")
	testkit.Must(t, err)
	stored := h.Log()
	for _, name := range names {
		if data, err := h.FS.UnsafeGetFileDataBuffer("/data/log/" + name); err == nil {
			stored += string(data)
		}
	}
	testkit.Equal(t, strings.Contains(stored, "tokens/admin"), true)
	testkit.Equal(t, strings.Contains(stored, admin), false)
	testkit.Equal(t, strings.Contains(stored, rootSecret), false)
}

func TestNoTokenMakesOneWiderThanItself(t *testing.T) {
	t.Parallel()
	h := guarded(t, "")
	team := h.As(token(t, h, "team", "admin a/** read b/** admin */**"))
	for _, rights := range []wire.Rights{
		{Read: []keyexpr.Expr{keyexpr.MustParse("@b/**")}},
		{Admin: []keyexpr.Expr{keyexpr.MustParse("**")}},
	} {
		_, err := team.CreateToken(t.Context(), "wider", rights)
		wantCode(t, err, wire.Forbidden)
	}
}

func TestAListenerOffLoopbackNeedsTokens(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"0.0.0.0:0", ":0", "[::]:0"} {
		err := hubtest.New(t, fmt.Sprintf("listen: %q", address)).TryStart()
		testkit.ErrorHas(t, err, "not a loopback address", "FRESHET_ADMIN_TOKEN")
	}
}

func TestTLSFromCertificateFilesThatAreRenewedWithoutARestart(t *testing.T) {
	testkit.SkipIfShort(t, "a certificate is reloaded only after a second")
	t.Parallel()
	h := hubtest.New(t, "tls: {cert: hub.pem, key: hub.pem}")
	testkit.ErrorHas(t, h.TryStart(), "hub.pem")
	file := filepath.Join(h.Dir, "hub.pem")
	trusting := func() *client.Client {
		trust, err := client.Trusting(file)
		testkit.Must(t, err)
		c, err := client.New(h.URL, client.Options{TLS: trust})
		testkit.Must(t, err)
		t.Cleanup(c.Close)
		return c
	}
	testkit.Must(t, os.Rename(testserver.Certificate(t, "first"), file))
	h.Restart()
	_, err := h.Status(t.Context())
	testkit.ErrorHas(t, err, "unknown authority")
	next := watch(t, trusting(), "k", client.WatchOptions{})

	testkit.Must(t, os.Rename(testserver.Certificate(t, "second"), file))
	renewed := trusting()
	testkit.Eventually(t, "the new certificate serves", func() bool {
		_, err := renewed.Put(t.Context(), "k", []byte("1"))
		return err == nil
	})
	testkit.Equal(t, nextChanges(t, next), "put k 1")
}

func TestAnUploadedSchemaCannotImportFromTheHubsDisk(t *testing.T) {
	// This test is not parallel, because it changes the working directory.
	h := hubtest.Start(t, "")
	path := filepath.Join(h.Dir, "local.proto")
	testkit.Must(t, os.WriteFile(path, []byte(`syntax = "proto3"; message Local {}`), 0o600))
	t.Chdir(h.Dir)
	for _, name := range []string{path, "local.proto", "./local.proto"} {
		schema := fmt.Sprintf(`syntax = "proto3"; import %q; message M { Local l = 1; }`, name)
		_, err := h.DefineStream(t.Context(), "s", wire.Stream{Schema: schema})
		testkit.ErrorHas(t, err, "is not built in")
	}
}
