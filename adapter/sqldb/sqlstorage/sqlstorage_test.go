//go:build unix

package sqlstorage_test

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/adapter/sqldb/sqlstorage"
	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/testing/querytest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/storage/storagetest"
)

func TestSQLite(t *testing.T) { testVolume(t, connect(t, "sqlite:test.db")) }

func TestPostgreSQL(t *testing.T) {
	files := newCertificate(t)
	server := testserver.PostgreSQL(t, "--ssl=on", "--ssl_cert_file="+files.cert, "--ssl_key_file="+files.key)
	volume := connect(t, server.URL)
	testVolume(t, volume)
	t.Run("TLS", func(t *testing.T) {
		url := "postgresql://postgres@" + server.Addr + "/postgres?sslmode="
		const cipher = "SELECT cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
		isEncrypted(t, url+"require", cipher)
		isEncrypted(t, url+"verify-full&sslrootcert="+files.cert, cipher)
		testkit.ErrorHas(t, openError(t, url+"verify-full&sslrootcert="+newCertificate(t).cert), "certificate")
	})
	t.Run("an encoding that cannot hold every key is refused", func(t *testing.T) {
		_, err := sqlstorage.Unframed(t.Context(), volume,
			"CREATE DATABASE latin ENCODING 'LATIN1' LOCALE_PROVIDER libc LOCALE 'C' TEMPLATE template0")
		testkit.Must(t, err)
		testkit.ErrorHas(t, openError(t, "postgres://postgres@"+server.Addr+"/latin"), "LATIN1", "UTF8")
	})
	t.Run("a load finds the keys that the table has", func(t *testing.T) { loadFindsKnownKeys(t, volume) })
	testServer(t, server, 1)
}

func TestMySQL(t *testing.T) {
	testMySQL(t, testserver.MySQL, "mysql",
		"SELECT variable_value FROM performance_schema.session_status WHERE variable_name = 'Ssl_cipher'")
}

func TestMariaDB(t *testing.T) {
	testMySQL(t, testserver.MariaDB, "mariadb",
		"SELECT variable_value FROM information_schema.session_status WHERE variable_name = 'SSL_CIPHER'")
}

func testMySQL(t *testing.T, start func(testing.TB, ...string) *testserver.Server, scheme, cipher string) {
	files := newCertificate(t)
	server := start(t, "--ssl-cert="+files.cert, "--ssl-key="+files.key, "--transaction-isolation=READ-COMMITTED")
	url := scheme + "://root@" + server.Addr + "/test?"
	volume := connect(t, url+"ssl-mode=disabled")
	testVolume(t, volume)
	t.Run("TLS", func(t *testing.T) {
		for _, options := range []string{
			"", "tls=skip-verify", "ssl-mode=REQUIRED", "ssl-ca=" + files.cert,
			"ssl-mode=VERIFY_IDENTITY&ssl-ca=" + files.cert,
		} {
			isEncrypted(t, url+options, cipher)
		}
		for _, options := range []string{"tls=true", "ssl-mode=VERIFY_IDENTITY", "ssl-ca=" + newCertificate(t).cert} {
			testkit.ErrorHas(t, openError(t, url+options), "certificate")
		}
	})
	t.Run("a password may hold any character", func(t *testing.T) {
		testkit.Must(t, sqlstorage.Exec(t.Context(), volume, `CREATE USER app IDENTIFIED BY 'p@/:?#'`,
			"GRANT ALL ON test.* TO app"))
		open(t, connect(t, scheme+"://app:p%40%2F%3A%3F%23@"+server.Addr+"/test")).apply(put("k", 1, "1"))
	})
	testServer(t, server, 4)
}

// testVolume runs what holds for every database.
func testVolume(t *testing.T, volume storage.Volume) {
	storagetest.Run(t, storagetest.Harness{
		Volume: volume, Atomic: true, Filters: true, Counts: true, Sorts: true,
		Wipe: func(t *testing.T, name string) {
			testkit.Must(t, sqlstorage.Exec(t.Context(), volume, `DROP TABLE "freshet_notes_`+name+`"`,
				`DROP TABLE "freshet_rows_`+name+`"`))
		},
	})
	for _, test := range []struct {
		name string
		run  func(*testing.T, storage.Volume)
	}{
		{"a newer format is left alone", newerFormatIsLeftAlone},
		{"marks do not outlive the rows", marksDoNotOutliveRows},
		{"a sync tells of a batch that was undone", syncTellsOfUndoneBatch},
		{"content types and marks may hold any bytes", labelsHoldAnyBytes},
		{"a large batch mixes new, newer and older keys", largeBatchMixesKeys},
		{"large rows are indexed a few at a time", largeRowsAreIndexedInSteps},
		{"filters at the limits are answered", filtersAtTheLimits},
		{"a sort takes any number of inexact rows", sortTakesInexactRows},
		{"sorts of one shape keep their own terms", sortsOfOneShapeDiffer},
		{"a filter finds its rows however rare", filterFindsRareRows},
		{"an index is read in many ranges", indexIsReadInManyRanges},
		{"a scan with no order can be left", unorderedScanCanBeLeft},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, volume) })
	}
}

func connect(t *testing.T, url string) storage.Volume {
	t.Helper()
	volume, err := sqlstorage.Connect(storage.Address{URL: url, Dir: t.TempDir(), Logger: testkit.Logger()})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, volume.Close()) })
	return volume
}

func openError(t *testing.T, url string) error {
	t.Helper()
	_, err := connect(t, url).Open(t.Context(), storage.Spec{Name: "refused"})
	return err
}

// store is a driver, and the mark that it should have.
type store struct {
	storage.Driver
	t      *testing.T
	volume storage.Volume
	spec   storage.Spec
	mark   storage.Mark
}

func open(t *testing.T, volume storage.Volume, indexes ...query.Index) *store {
	t.Helper()
	s := &store{t: t, volume: volume, spec: storage.Spec{Name: strings.ToLower(rand.Text())}}
	s.reopen(indexes...)
	s.build()
	return s
}

func (s *store) reopen(indexes ...query.Index) {
	s.t.Helper()
	var err error
	s.spec.Indexes = indexes
	s.Driver, err = s.volume.Open(s.t.Context(), s.spec)
	testkit.Must(s.t, err)
}

func (s *store) build() (steps int) {
	s.t.Helper()
	testkit.Eventually(s.t, "the indexes are built", func() bool {
		ready, err := s.BuildIndexes(s.t.Context())
		testkit.Must(s.t, err)
		steps++
		return len(ready) == len(s.spec.Indexes)
	})
	return steps
}

// exec runs SQL in which NAME stands for the storage's name.
func (s *store) exec(text string) {
	s.t.Helper()
	testkit.Must(s.t, sqlstorage.Exec(s.t.Context(), s.volume, strings.ReplaceAll(text, "NAME", s.spec.Name)))
}

func (s *store) try(changes ...*change.Change) error {
	slices.SortFunc(changes, func(a, b *change.Change) int { return strings.Compare(a.Key, b.Key) })
	err := s.Apply(s.t.Context(), storage.Batch{From: s.mark, To: s.mark + "+", Changes: changes})
	if err == nil {
		s.mark += "+"
	}
	return err
}

func (s *store) apply(changes ...*change.Change) {
	s.t.Helper()
	testkit.Must(s.t, s.try(changes...))
}

func (s *store) get(key string) change.Change {
	s.t.Helper()
	rows, marks, err := s.Get(s.t.Context(), []string{key})
	testkit.Must(s.t, err)
	testkit.Equal(s.t, marks.Of(0), s.mark)
	return rows[0]
}

// query returns the keys of all the pages of a query of every key, and the most
// rows that one page fetched.
func (s *store) query(members string) (keys []string, most int) {
	s.t.Helper()
	q, err := query.Parse([]byte(`{"keys":"*",` + members + `}`))
	testkit.Must(s.t, err)
	for more := true; more; more = q.Token != "" {
		tested := querytest.Storage{Driver: s.Driver, Indexes: s.spec.Indexes}
		page := tested.Query(s.t, q, time.Now())
		testkit.Equal(s.t, tested.Marks.Of(0), s.mark)
		q.Token = page.Token
		for _, row := range page.Rows {
			keys = append(keys, row.Key)
		}
		most = max(most, page.Scans[0].Fetched)
	}
	return keys, most
}

func put(key string, version uint64, value string) *change.Change {
	return &change.Change{
		Op: change.Put, Key: key, Version: change.Version{Time: version}, Value: []byte(value),
		ContentType: change.JSONType, JSON: rawjson.Valid([]byte(value)),
	}
}
