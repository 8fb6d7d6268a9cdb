package freshet_test

import (
	"cmp"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

const module = "github.com/freshet-hub/freshet"

// layers lists the product's packages from the top down. A package imports only those in rows below its own. A name
// that ends in "/" stands for the packages under it that are not listed by name.
var layers = []string{
	"cmd/freshet examples/",
	"adapter",
	".",
	"internal/cli",
	"internal/server",
	"internal/api/rest internal/api/dapr internal/api/console",
	"adapter/bucket adapter/sqldb",
	"adapter/sqldb/sqloutbox",
	"adapter/ internal/api/httpapi",
	"adapter/internal/message adapter/sqldb/internal/sqlconn internal/hub",
	"internal/pipeline/link internal/pipeline/removal internal/pipeline/view",
	"internal/pipeline/sourcerunner internal/pipeline/sinkrunner internal/pipeline/viewrunner internal/cluster",
	"internal/pipeline/upload internal/pipeline/watch internal/pipeline/owner internal/pipeline/sinkschema",
	"internal/pipeline/mirror internal/pipeline/viewrunner/valueset",
	"internal/pipeline/rejected internal/pipeline/viewrunner/packed",
	"internal/pipeline/stream",
	"internal/cluster/router internal/store/align internal/engine/backup",
	"internal/engine",
	"internal/store",
	"internal/store/worker internal/store/history",
	"internal/store/backfill internal/store/directory",
	"internal/store/layout internal/store/read internal/store/middleware internal/store/columns",
	"internal/store/handover internal/engine/sequencer internal/store/batch",
	"internal/engine/follow internal/record/export",
	"internal/engine/catalog internal/record/infer internal/record/parquetfile",
	"internal/engine/commitlog internal/record/format internal/record/column internal/record/transform",
	"internal/record/schema internal/config internal/auth internal/hub/admission",
	"sink source capture cache",
	"outbox",
	"client storage storage/pushdown internal/config/option internal/spill internal/aggregate",
	"wire",
	"query",
	"internal/expr change table",
	"keyexpr ownership internal/record/rawjson internal/backoff adapter/internal/urlopt",
}

// forTests reports whether a package exists for tests. Such a package may import any other.
func forTests(name string) bool {
	return strings.HasPrefix(name, "internal/testing/") || strings.HasSuffix(name, "test") || name == "bench"
}

// layerOf returns the row of a package.
func layerOf(t *testing.T, name string) int {
	t.Helper()
	for listed := name; listed != "./"; listed = path.Dir(strings.TrimSuffix(listed, "/")) + "/" {
		for row, names := range layers {
			if slices.Contains(strings.Fields(names), listed) {
				return row
			}
		}
	}
	t.Fatalf("%s has no layer; give it one here, and a line in docs/architecture.md", name)
	return 0
}

// nameOf returns a package's folder, or false if the package is not of this module.
func nameOf(importPath string) (name string, ours bool) {
	name, ours = strings.CutPrefix(importPath, module)
	return cmp.Or(strings.TrimPrefix(name, "/"), "."), ours
}

func TestAPackageImportsOnlyTheLayersBelowIt(t *testing.T) {
	const format = `{{.ImportPath}} {{join .Imports " "}}`
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, "./...").Output()
	testkit.Must(t, err)
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		importer, _ := nameOf(paths[0])
		if forTests(importer) {
			continue
		}
		for _, importPath := range paths[1:] {
			imported, ours := nameOf(importPath)
			if ours && (forTests(imported) || layerOf(t, imported) <= layerOf(t, importer)) {
				t.Errorf("%s imports %s", importer, imported)
			}
		}
	}
}
