package client_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/freshet-hub/freshet/client"
	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/server"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// startHub stands in for "freshet serve".
func startHub() (url string, stop func()) {
	settings := config.Default()
	settings.Listen = "127.0.0.1:0"
	settings.Data = must(os.MkdirTemp("", "example"))
	node := must(server.Start(context.Background(), settings, server.Options{Logger: slog.New(slog.DiscardHandler)}))
	return node.URL, func() {
		node.Close()
		os.RemoveAll(settings.Data)
	}
}

func Example() {
	url, stop := startHub()
	defer stop()
	ctx := context.Background()
	hub := must(client.New(url, client.Options{}))
	defer hub.Close()

	first := must(hub.Put(ctx, "shop/orders/1", []byte(`{"total":30}`)))

	// A conditional write succeeds only while the key still has the given version.
	update := wire.Put("shop/orders/1", []byte(`{"total":120}`)).If(first.Version)
	must(hub.Write(ctx, update))
	_, err := hub.Write(ctx, update)
	fmt.Println(wire.CodeOf(err))

	large := query.Query{Keys: keyexpr.MustParse("shop/orders/*"), Filter: must(query.ParseFilter("total > 100"))}
	for row, err := range hub.Rows(ctx, large) {
		fmt.Println(must(row, err).Key, row.Value)
	}

	for event, err := range hub.Watch(ctx, "shop/**", client.WatchOptions{From: first.Position.String()}) {
		if !must(event, err).Ready {
			fmt.Println(event.Changes[0].Op, event.Changes[0].Value)
			break
		}
	}
	// Output:
	// condition_failed
	// shop/orders/1 {"total":120}
	// put {"total":120}
}

func ExampleClient_Export() {
	url, stop := startHub()
	defer stop()
	ctx := context.Background()
	hub := must(client.New(url, client.Options{}))
	defer hub.Close()
	must(hub.Put(ctx, "orders/1", []byte(`{"country":"DE","total":30}`)))
	must(hub.Put(ctx, "orders/2", []byte(`{"country":"FR","total":5}`)))
	must(hub.Put(ctx, "orders/3", []byte(`{"country":"DE","total":12.5}`)))

	sales := query.Query{
		Keys:    keyexpr.MustParse("orders/*"),
		GroupBy: query.ParseNamedList("country"),
		Select:  query.ParseNamedList("n=count()", "revenue=sum(total)"),
		Sort:    []query.Sort{query.ParseSort("-revenue")},
	}
	for group, err := range hub.ExportRows(ctx, sales) {
		fmt.Println(must(group, err).Value)
	}
	if err := hub.Export(ctx, sales, wire.CSV, os.Stdout); err != nil {
		fmt.Println(err)
	}
	// Output:
	// {"country":"DE","n":2,"revenue":42.5}
	// {"country":"FR","n":1,"revenue":5}
	// country,n,revenue
	// DE,2,42.5
	// FR,1,5
}
