package freshet_test

import (
	"cmp"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/testkit"
)

const module = "github.com/freshet-hub/freshet"

// layers lists the packages from the top down. One imports only rows below its own. A name
// that ends in "/" stands for the packages under it.
var layers = []string{
	"cmd/freshet examples/ internal/manual internal/torture internal/torture/machine",
	".",
	"internal/cli internal/hubtest internal/pipetest",
	"internal/server",
	"internal/rest internal/dapr internal/console",
	"internal/adapter/bq/bqtest internal/adapter/bucket",
	"internal/adapter/ internal/door",
	"internal/hub",
	"internal/ingest internal/deliver internal/link internal/backup internal/cluster",
	"internal/sink/message",
	"internal/sink internal/source internal/align",
	"internal/stream internal/watch",
	"internal/partition",
	"internal/writer",
	"internal/replica",
	"internal/sequencer",
	"internal/follow internal/catalog internal/commitlog/logtest",
	"internal/commitlog internal/infer",
	"internal/format internal/column",
	"internal/schema",
	"internal/config internal/owner internal/auth internal/admit internal/daprstate internal/testserver",
	"capture cache",
	"outbox",
	"client storage/storagetest",
	"internal/search",
	"storage",
	"wire",
	"query",
	"change",
	"keyexpr internal/rawjson internal/urlopt internal/testkit",
}

func layerOf(t *testing.T, path string) int {
	t.Helper()
	name := cmp.Or(strings.TrimPrefix(path[len(module):], "/"), ".")
	row := slices.IndexFunc(layers, func(row string) bool {
		return slices.ContainsFunc(strings.Fields(row), func(listed string) bool {
			return listed == name || strings.HasSuffix(listed, "/") && strings.HasPrefix(name, listed)
		})
	})
	if row < 0 {
		t.Fatalf("%s has no layer; give it one here and in docs/architecture.md", path)
	}
	return row
}

func TestAPackageImportsOnlyTheLayersBelowIt(t *testing.T) {
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	testkit.Must(t, err)
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) && layerOf(t, imported) <= layerOf(t, paths[0]) {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}
