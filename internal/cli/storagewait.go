package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/wire"
)

const (
	storagePoll = 200 * time.Millisecond
	// stallTimeout is how long a command waits for a change that makes no progress because a database is down.
	stallTimeout = 10 * time.Second
)

type waitFlags struct {
	NoWait bool `help:"Return once the hub has recorded the change, without waiting for it to take effect."`
}

// awaitChange waits until the change of a storage has taken effect, and prints the storage's new role.
func (f waitFlags) awaitChange(s *session, status wire.StorageStatus) error {
	if f.NoWait {
		return s.result(status, "The change of storage %s is recorded; see: freshet storage list", status.Name)
	}
	now, err := s.awaitStorage(status.Name)
	switch {
	case err != nil:
		return err
	case now == nil:
		return fmt.Errorf("storage %s was removed meanwhile", status.Name)
	case now.Home:
		return s.result(now, "Storage %s keeps %s on %s, as a home.", now.Name, now.Keys, now.Volume)
	}
	return s.result(now, "Storage %s keeps %s on %s, as a replica. "+
		"To make it their home: freshet storage promote %[1]s", now.Name, now.Keys, now.Volume)
}

// awaitStorage shows progress until a storage has no pending change. It returns the storage's status, or nil if the
// storage was removed.
func (s *session) awaitStorage(name string) (*wire.StorageStatus, error) {
	show, hide := s.statusLine()
	defer hide()
	lastProgress := time.Now()
	shown := ""
	for {
		all, err := s.hub.Storages(s.ctx)
		if err != nil {
			return nil, err
		}
		own := slices.DeleteFunc(slices.Clone(all), func(st wire.StorageStatus) bool { return st.Name != name })
		if len(own) == 0 {
			return nil, nil
		}
		if len(own) == 1 && !own[0].Pending && !own[0].Retiring && own[0].State == wire.Live {
			return &own[0], nil
		}
		progress, obstacle := describeChange(name, all)
		show(progress)
		switch {
		case obstacle == nil || progress != shown:
			lastProgress = time.Now()
			shown = progress
		case obstacle.State == wire.Failed && obstacle.Name == name, time.Since(lastProgress) > stallTimeout:
			return nil, fmt.Errorf("storage %s on %s is %s: %s\n"+
				"The change is recorded, and continues automatically once that is repaired; see: freshet storage list",
				obstacle.Name, obstacle.Volume, obstacle.State, obstacle.Error)
		}
		if backoff.Sleep(s.ctx, storagePoll) != nil {
			return nil, errors.New("stopped waiting; the change continues in the hub, see: freshet storage list")
		}
	}
}

// describeChange describes the storages that take part in a change. It also returns a storage that is down or failed
// and may be blocking the change, because the change waits for it or because it is a backfill source.
func describeChange(name string, all []wire.StorageStatus) (progress string, obstacle *wire.StorageStatus) {
	var parts []string
	for i, st := range all {
		awaited := st.Pending || st.Name == name && (!st.Retiring || st.Dropping)
		if awaited && (st.Name == name || st.State != wire.Live) {
			parts = append(parts, fmt.Sprintf("%s on %s: %s", st.Name, st.Volume, storageState(st)))
		}
		backfillSource := st.Home && slices.ContainsFunc(all, func(other wire.StorageStatus) bool {
			return other.State == wire.Filling && other.Keys.Intersects(st.Keys)
		})
		if (st.State == wire.Down || st.State == wire.Failed) && (awaited || backfillSource && obstacle == nil) {
			obstacle = &all[i]
		}
		if obstacle == nil && st.History != nil && st.History.State == wire.Down && awaited {
			obstacle = &wire.StorageStatus{Name: st.Name, Volume: st.Volume, State: wire.Down, Error: storageError(st)}
		}
	}
	return strings.Join(parts, "; "), obstacle
}
