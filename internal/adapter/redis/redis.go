// Package redis keeps storages in a Redis without modules.
//
// Every write is one Lua script, so a batch is atomic, and a Get is one HMGET.
// lua/layout.lua describes the Redis keys of a storage.
package redis

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/redis/rueidis"

	"github.com/freshet-hub/freshet/storage"
)

type volume struct {
	link    *link
	scripts scripts
	logger  *slog.Logger
	// warned keeps the warning that Sync cannot reach a disk to one a volume.
	warned sync.Once
}

// Connect returns the volume at a redis:// or rediss:// URL.
func Connect(address storage.Address) (storage.Volume, error) {
	options, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	return &volume{link: &link{options: options}, scripts: newScripts(), logger: cmp.Or(address.Logger, slog.Default())}, nil
}

func (v *volume) Open(ctx context.Context, spec storage.Spec) (storage.Driver, error) {
	d := newDriver(v, spec)
	if err := d.declare(ctx, "keep"); err != nil {
		return nil, err
	}
	return d, nil
}

// Ping implements storage.Pinger.
func (v *volume) Ping(ctx context.Context) error {
	return v.link.do(ctx, func(client rueidis.Client) error { return client.Do(ctx, client.B().Ping().Build()).Error() })
}

func (*volume) Traits() storage.Traits { return storage.Traits{} }

func (v *volume) Close() error {
	v.link.close()
	return nil
}
