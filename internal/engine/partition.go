// Package engine is one partition of a hub, and the only path by which data is written.
//
// A write goes through these steps, which are in commit.go:
//
//  1. follow.Retention admits it, unless the disk or the log's budget is full.
//  2. If it has conditions, their keys are read from their homes.
//  3. Package sequencer orders it, decides its conditions, gives it versions and appends it to the log.
//  4. The write waits until the homes of its keys have applied it, so that its caller can read it back.
//
// Bulk input (bulk.go), changes that have versions already (merge.go), wildcards and expiry take the same path. They
// differ in what they wait for, and in the guard that they give to the sequencer.
package engine

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/storage"
)

// Partition is a running partition: its log, the sequencer that appends to it, and the storages that follow it.
// A single hub has one partition.
type Partition struct {
	Number    int
	Sequencer *sequencer.Sequencer
	Feed      *follow.Feed
	Retention *follow.Retention
	Catalog   commitlog.Catalog
	Storages  *store.Set
	Wildcards *Wildcards
	Clock     *change.Clock
	Logger    *slog.Logger

	tombstones      rangeTombstones
	bulk            bulkWindows
	stopSequencer   func()
	stopMaintenance func()
}

// Options describe a partition.
type Options struct {
	Number int
	Log    commitlog.Log
	Clock  *change.Clock
	Logger *slog.Logger
	// LogBudget and LogKeep are the Budget and the Keep of the log's follow.Retention.
	LogBudget int64
	LogKeep   time.Duration
	// Resources size the cache of the newest commits.
	Resources storage.Resources
	// Storages declares the partition's storages. Open fills in the fields that name the partition's other parts.
	Storages store.Options
	// OnAppend, if set, is called for each append to the log.
	OnAppend func(commits, changes int, took time.Duration)
	// Reserved, if set, returns an error for a key that only a view may write.
	Reserved func(key string) error
	// OnFailure is called if an append fails. The partition then accepts no more writes, and has to be opened again.
	OnFailure func(error)
}

// Open starts the sequencer and the storages of a partition. The caller must call Start next, and Close at the end.
func Open(ctx context.Context, options Options) (*Partition, error) {
	feed := follow.NewFeed(options.Log, options.Number)
	feed.CacheBytes = options.Resources.Scale(feed.CacheBytes)
	p := &Partition{
		Number:    options.Number,
		Sequencer: sequencer.New(options.Log, feed, options.Clock),
		Feed:      feed,
		Catalog:   options.Log,
		Clock:     options.Clock,
		Logger:    options.Logger,
		Retention: &follow.Retention{
			Feed:   feed,
			Budget: options.LogBudget,
			Keep:   options.LogKeep,
			Now:    options.Clock.Now,
			Logger: options.Logger,
		},
		stopMaintenance: func() {},
	}
	p.Sequencer.Observe = options.OnAppend
	if options.Reserved != nil {
		p.Sequencer.Reserved = options.Reserved
	}
	p.stopSequencer = runUntilStopped(func(ctx context.Context) {
		if err := p.Sequencer.Run(ctx); err != nil {
			options.OnFailure(err)
		}
	})

	storages := options.Storages
	storages.Catalog = p.Catalog
	storages.Feed = p.Feed
	storages.Sequencer = p.Sequencer
	storages.Clock = p.Clock
	storages.Logger = p.Logger
	var err error
	if p.Storages, err = store.Open(ctx, storages); err != nil {
		p.stopSequencer()
		return nil, err
	}
	p.Wildcards = newWildcards(p)
	if err := p.tombstones.load(p.Catalog); err != nil {
		p.Close()
		return nil, fmt.Errorf("reading the remembered wildcard deletes: %w", err)
	}
	return p, nil
}

// Start resumes unfinished wildcards, and begins to trim the log and to expire keys and catalog records.
//
// Start is separate from Open because the log must not be trimmed before all its followers are known. The storages are
// followers already, and the function sinks returns the others.
func (p *Partition) Start(sinks func() []follow.Follower) error {
	p.Retention.Followers = func() []follow.Follower { return append(p.Storages.Followers(), sinks()...) }
	if err := p.Wildcards.resume(); err != nil {
		return err
	}
	p.stopMaintenance = runUntilStopped(p.Retention.Run, p.expireKeys, p.sweepCatalog)
	return nil
}

// Close stops the partition. It leaves the log open. No call to the partition may be running.
func (p *Partition) Close() {
	p.stopMaintenance()
	p.Wildcards.close()
	p.Storages.Close()
	p.stopSequencer()
}

// runUntilStopped runs each loop in a goroutine. Stop ends their context, and waits for them.
func runUntilStopped(loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
