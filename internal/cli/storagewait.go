package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/wire"
)

const (
	storagePoll = 200 * time.Millisecond
	// storagePatience is how long a command waits for a change that a database holds up.
	storagePatience = 10 * time.Second
)

type waitFlags struct {
	NoWait bool `help:"Return once the hub has recorded the change, and not when it has taken effect."`
}

// conclude waits for the change of a storage, and says what it has become.
func (f waitFlags) conclude(s *session, status wire.StorageStatus) error {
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
	return s.result(now, "Storage %s keeps %s on %s, as a replica. To make it their home: freshet storage promote %[1]s", now.Name, now.Keys, now.Volume)
}

// awaitStorage shows progress until no change of a storage is under way. It returns
// the storage, or nil if that is gone.
func (s *session) awaitStorage(name string) (*wire.StorageStatus, error) {
	show, hide := s.statusLine()
	defer hide()
	for well, shown := time.Now(), ""; ; {
		all, err := s.hub.Storages(s.ctx)
		if err != nil {
			return nil, err
		}
		own := slices.DeleteFunc(slices.Clone(all), func(st wire.StorageStatus) bool { return st.Name != name })
		if len(own) == 0 {
			return nil, nil
		} else if len(own) == 1 && !own[0].Pending && !own[0].Retiring && own[0].State == wire.Live {
			return &own[0], nil
		}
		progress, obstacle := describeChange(name, all)
		if show(progress); obstacle == nil || progress != shown {
			well, shown = time.Now(), progress
		} else if obstacle.State == wire.Failed && obstacle.Name == name || time.Since(well) > storagePatience {
			return nil, fmt.Errorf("storage %s on %s is %s: %s\nThe change is recorded, and goes on by itself once that is mended; see: freshet storage list",
				obstacle.Name, obstacle.Volume, obstacle.State, obstacle.Error)
		}
		select {
		case <-time.After(storagePoll):
		case <-s.ctx.Done():
			return nil, errors.New("stopped waiting; the change goes on in the hub, see: freshet storage list")
		}
	}
}

// describeChange tells of the storages that take part in a change, and returns one
// that may hold it up: one that it waits for, or the source of a fill.
func describeChange(name string, all []wire.StorageStatus) (progress string, obstacle *wire.StorageStatus) {
	var parts []string
	for i, st := range all {
		awaited := st.Pending || st.Name == name && (!st.Retiring || st.Dropping)
		if awaited && (st.Name == name || st.State != wire.Live) {
			parts = append(parts, fmt.Sprintf("%s on %s: %s", st.Name, st.Volume, storageState(st)))
		}
		source := st.Home && slices.ContainsFunc(all, func(other wire.StorageStatus) bool {
			return other.State == wire.Filling && other.Keys.Intersects(st.Keys)
		})
		if (st.State == wire.Down || st.State == wire.Failed) && (awaited || source && obstacle == nil) {
			obstacle = &all[i]
		}
	}
	return strings.Join(parts, "; "), obstacle
}
