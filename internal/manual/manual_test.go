//go:build unix

package manual_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/freshet-hub/freshet/internal/adapter/bq/bqtest"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/internal/testserver"
)

func TestThePagesCommandsGiveTheirAnswers(t *testing.T) {
	for _, page := range []string{"docs/pipelines.md", "docs/links.md", "docs/wildcards.md", "examples/file/README.md", "examples/dapr/README.md", "examples/edge/README.md"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			follow(t, page)
		})
	}
}

func TestTheWarehouseExampleFillsItsTable(t *testing.T) {
	warehouse := bqtest.Start(t)
	follow(t, "examples/warehouse/README.md", warehouse.Env(), "DROPS=file:drops", "WAREHOUSE="+bqtest.URL)
	testkit.Eventually(t, "the rows are there", func() bool { return len(warehouse.Rows("orders")) == 3 })
	testkit.Equal(t, warehouse.Rows("orders")[0]["country"], "DE")
}

func TestTheStepsFromOneHubToAClusterKeepItsData(t *testing.T) {
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1))
	testkit.Must(t, err)
	t.Cleanup(kafka.Close)
	follow(t, "docs/cluster.md", "KAFKA="+kafka.ListenAddrs()[0], "DATABASE_URL="+testserver.PostgreSQL(t).URL)
}

var (
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	noise   = regexp.MustCompile(`[^\w -]`)
)

func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	root := testserver.Root(t)
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/*/*.md", "python/*.md"} {
		pages, _ := fs.Glob(os.DirFS(root), pattern)
		for _, page := range pages {
			for _, found := range link.FindAllStringSubmatch(fence.ReplaceAllString(read(t, page), ""), -1) {
				target := page
				if found[1] != "" {
					target = filepath.Join(filepath.Dir(page), found[1])
				}
				if _, err := os.Stat(filepath.Join(root, target)); err != nil {
					t.Errorf("%s links to %s, which is not there", page, target)
				} else if found[2] != "" && !hasHeading(read(t, target), found[2]) {
					t.Errorf("%s links to %s#%s, which is no heading", page, target, found[2])
				}
			}
		}
	}
}

func hasHeading(text, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(text, -1), func(found []string) bool {
		return strings.ReplaceAll(noise.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == anchor
	})
}
