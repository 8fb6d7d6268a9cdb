//go:build unix

package mongodb_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/freshet-hub/freshet/adapter/mongodb"
	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/testing/querytest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/storage"
)

// server is a running MongoDB with a volume on it, and a client that reaches the database without the driver.
type server struct {
	*testserver.Server
	replicated bool
	volume     storage.Volume
	db         *mongo.Database
}

func startServer(t *testing.T, replicated bool) *server {
	t.Helper()
	var args []string
	if replicated {
		args = []string{"--replSet", "rs0", "--setParameter", "enableTestCommands=1"}
	}
	s := &server{Server: testserver.MongoDB(t, args...), replicated: replicated}
	s.db = dial(t, s.URL+"?directConnection=true&heartbeatFrequencyMS=500")
	s.initiate(t)
	// The driver must override these options, and every test shows that it does. Otherwise no write would be
	// acknowledged, and no server would be found to read from.
	s.volume = connect(t, s.URL+"?w=0&journal=false&readPreference=secondary&readConcernLevel=available", "")
	return s
}

// initiate makes an empty server the primary of its own replica set.
func (s *server) initiate(t *testing.T) {
	t.Helper()
	if !s.replicated {
		return
	}
	admin := s.db.Client().Database("admin")
	config := bson.M{"_id": "rs0", "members": bson.A{bson.M{"_id": 0, "host": s.Addr}}}
	testkit.Eventually(t, "the server is primary", func() bool {
		var hello struct {
			Primary bool `bson:"isWritablePrimary"`
			Waiting bool `bson:"isreplicaset"`
		}
		if admin.RunCommand(t.Context(), bson.M{"hello": 1}).Decode(&hello) == nil && hello.Waiting {
			testkit.Must(t, admin.RunCommand(t.Context(), bson.M{"replSetInitiate": config}).Err())
		}
		return hello.Primary
	})
}

func dial(t *testing.T, url string) *mongo.Database {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, client.Disconnect(context.Background())) })
	return client.Database("test")
}

func connect(t *testing.T, url, dir string) storage.Volume {
	t.Helper()
	volume, err := mongodb.Connect(storage.Address{URL: url, Dir: dir, Logger: testkit.Logger()})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, volume.Close()) })
	return volume
}

// store is one storage, driven as the hub drives it.
type store struct {
	storage.Driver
	t     *testing.T
	spec  storage.Spec
	mark  storage.Mark
	clock uint64
}

func open(t *testing.T, volume storage.Volume, indexes ...string) *store {
	t.Helper()
	s := &store{t: t, spec: storage.Spec{Name: strings.ToLower(rand.Text())}}
	s.reopen(volume, indexes...)
	testkit.Must(t, s.Reset(t.Context()))
	return s
}

func (s *store) reopen(volume storage.Volume, indexes ...string) {
	s.t.Helper()
	s.spec.Indexes = nil
	for _, path := range indexes {
		s.spec.Indexes = append(s.spec.Indexes, query.Index{query.ParsePath(path)})
	}
	driver, err := volume.Open(s.t.Context(), s.spec)
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { testkit.Must(s.t, driver.Close()) })
	s.Driver = driver
}

func (s *store) build() {
	s.t.Helper()
	testkit.Eventually(s.t, "the indexes are built", func() bool {
		ready, err := s.BuildIndexes(s.t.Context())
		testkit.Must(s.t, err)
		return len(ready) == len(s.spec.Indexes)
	})
}

func (s *store) collection() string { return "freshet_" + s.spec.Name }

func key(i int) string { return fmt.Sprintf("k/%04d", i) }

// batch puts values under key(0), key(1) and so on.
func (s *store) batch(values ...string) storage.Batch {
	s.clock++
	b := storage.Batch{From: s.mark, To: storage.Mark(fmt.Sprint(s.clock))}
	for i, value := range values {
		b.Changes = append(b.Changes, &change.Change{
			Op: change.Put, Key: key(i), Version: change.Version{Time: s.clock}, Value: []byte(value),
			JSON: rawjson.Valid([]byte(value)),
		})
	}
	return b
}

func (s *store) put(values ...string) {
	s.t.Helper()
	b := s.batch(values...)
	testkit.Must(s.t, s.Apply(s.t.Context(), b))
	s.mark = b.To
}

// first returns the value of key(0), and the mark.
func (s *store) first() (string, storage.Mark) {
	s.t.Helper()
	rows, marks, err := s.Get(s.t.Context(), []string{key(0)})
	testkit.Must(s.t, err)
	return string(rows[0].Value), marks.Of(0)
}

type page struct {
	keys          []string
	token, native string
	count         int
	fetched       int
}

func (s *store) query(q query.Query) page {
	s.t.Helper()
	all, err := query.Parse([]byte(`{"keys":"k/*"}`))
	testkit.Must(s.t, err)
	q.Keys = all.Keys
	tested := querytest.Storage{Driver: s.Driver, Indexes: s.spec.Indexes}
	result := tested.Query(s.t, &q, time.Unix(1, 0))
	scan := result.Scans[0]
	p := page{token: result.Token, native: scan.Native, count: result.Count, fetched: scan.Fetched}
	for _, row := range result.Rows {
		p.keys = append(p.keys, row.Key)
	}
	return p
}
