// Command freshet is the hub and its command line.
package main

import (
	"github.com/freshet-hub/freshet"
	"github.com/freshet-hub/freshet/internal/adapter/bigtabledb"
	"github.com/freshet-hub/freshet/internal/adapter/bq"
	"github.com/freshet-hub/freshet/internal/adapter/bucket"
	"github.com/freshet-hub/freshet/internal/adapter/cosmosdb"
	"github.com/freshet-hub/freshet/internal/adapter/gcpubsub"
	"github.com/freshet-hub/freshet/internal/adapter/kafka"
	"github.com/freshet-hub/freshet/internal/adapter/mongodb"
	"github.com/freshet-hub/freshet/internal/adapter/pebbledb"
	"github.com/freshet-hub/freshet/internal/adapter/redis"
	"github.com/freshet-hub/freshet/internal/adapter/sqldb"
	"github.com/freshet-hub/freshet/internal/cluster"
	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/storage"
)

func main() {
	freshet.Main(freshet.Adapters{
		Volumes: map[string]storage.Connect{
			"embedded":    pebbledb.Connect,
			"postgres":    sqldb.Connect,
			"postgresql":  sqldb.Connect,
			"mysql":       sqldb.Connect,
			"mariadb":     sqldb.Connect,
			"sqlite":      sqldb.Connect,
			"mongodb":     mongodb.Connect,
			"mongodb+srv": mongodb.Connect,
			"redis":       redis.Connect,
			"rediss":      redis.Connect,
			"bigtable":    bigtabledb.Connect,
			"cosmos":      cosmosdb.Connect,
		},
		Logs: map[string]cluster.Connect{"kafka": kafka.ConnectLog},
		Sources: map[string]source.Connect{
			"file":       bucket.ConnectSource,
			"gs":         bucket.ConnectSource,
			"s3":         bucket.ConnectSource,
			"kafka":      kafka.ConnectSource,
			"pubsub":     gcpubsub.ConnectSource,
			"postgres":   sqldb.ConnectSource,
			"postgresql": sqldb.ConnectSource,
			"mysql":      sqldb.ConnectSource,
			"mariadb":    sqldb.ConnectSource,
			"sqlite":     sqldb.ConnectSource,
		},
		Sinks: map[string]sink.Connect{
			"file":       bucket.ConnectSink,
			"gs":         bucket.ConnectSink,
			"s3":         bucket.ConnectSink,
			"kafka":      kafka.ConnectSink,
			"pubsub":     gcpubsub.ConnectSink,
			"bigquery":   bq.ConnectSink,
			"postgres":   sqldb.ConnectSink,
			"postgresql": sqldb.ConnectSink,
			"mysql":      sqldb.ConnectSink,
			"mariadb":    sqldb.ConnectSink,
			"sqlite":     sqldb.ConnectSink,
		},
	})
}
