package store

import (
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// routingTable says, for one layout and one configuration, which storages there are and which answers for each key.
// It is replaced, never changed, so readers need no lock.
type routingTable struct {
	state      layout.State
	transition *layout.Transition

	// listed has each storage once: the wanted ones in order, then those that leave.
	listed []*Storage
	byID   map[layout.ID]tableEntry
	// homes has the settled homes in order, then the homes of the orphans.
	homes []*Storage
	// found has the storages that another hub added, and that will be homes once this hub has taken them over.
	found []foundHome
	// followers has all that keeps the log from being trimmed.
	followers []follow.Follower

	// replaced is closed when there is a newer table, and before any worker learns of that.
	replaced chan struct{}
}

// tableEntry is a listed storage and its desired state. The two are replaced independently of each other.
type tableEntry struct {
	storage *Storage
	desired *worker.Desired
}

func (t *routingTable) at(id layout.ID) *Storage { return t.byID[id].storage }

func (t *routingTable) desired(s *Storage) *worker.Desired { return t.byID[s.ID()].desired }

// named returns the first listed storage of a name, or nil.
func (t *routingTable) named(name string) *Storage {
	for _, s := range t.listed {
		if s.Name == name {
			return s
		}
	}
	return nil
}

func (t *routingTable) home(key string) *Storage {
	last := len(t.homes) - 1
	for _, s := range t.homes[:last] {
		if s.routes.Contains(key) {
			return s
		}
	}
	return t.homes[last]
}

// homesIn returns the storages that may be home to some keys of a scope. It leaves out none that is.
func (t *routingTable) homesIn(keys layout.Scope) (homes []*Storage) {
	for _, s := range t.homes {
		if s.assignment == nil && !slices.ContainsFunc(t.transition.Orphans, keys.Overlaps) {
			continue
		}
		if s.region.Overlaps(keys) {
			homes = append(homes, s)
		}
	}
	return homes
}

// isHome reports whether a storage is home to any key.
func (t *routingTable) isHome(id layout.ID) bool {
	if _, settled := t.transition.Regions[id]; settled || len(t.transition.Orphans) == 0 {
		return settled
	}
	return slices.ContainsFunc(t.homes, func(home *Storage) bool { return home.ID() == id })
}

// terms returns the terms of a wait or a read that relies on the table.
func (set *Set) terms(t *routingTable, ready func(*worker.View) bool) worker.Terms {
	return worker.Terms{Ready: ready, Stale: t.replaced, Timeout: set.Timeout}
}

func (set *Set) table() *routingTable { return set.current.Load() }

// withStableTable runs a read or a wait, and repeats it until one routing table has lasted all through it. So an
// answer of an old home counts only if it was given before the new home took over.
func (set *Set) withStableTable(run func(*routingTable) error) error {
	for {
		t := set.table()
		err := run(t)
		if set.table() == t {
			return err
		}
	}
}

// Home returns the storage that answers for a key.
func (set *Set) Home(key string) *Storage { return set.table().home(key) }

// HomesOf returns the storages whose state decides whether some changes can be written, each once. These are the
// homes of their keys, and any foundHome of them that may still belong to another hub.
func (set *Set) HomesOf(changes []change.Change) (homes []*Storage) {
	t := set.table()
	for i := 0; i < len(changes) && len(homes) < len(t.homes); i++ {
		if home := t.home(changes[i].Key); !slices.Contains(homes, home) {
			homes = append(homes, home)
		}
	}
	for _, found := range t.found {
		covered := func(c change.Change) bool { return found.region.Contains(c.Key) }
		if found.mayBeForeign() && slices.ContainsFunc(changes, covered) {
			homes = append(homes, found.storage)
		}
	}
	return homes
}

// HomesOfWildcard is HomesOf for a change of all the keys of an expression.
func (set *Set) HomesOfWildcard(keys keyexpr.Expr) []*Storage {
	t := set.table()
	scope := layout.Scope{Keys: keys}
	homes := t.homesIn(scope)
	for _, found := range t.found {
		if found.mayBeForeign() && found.region.Overlaps(scope) {
			homes = append(homes, found.storage)
		}
	}
	return homes
}

// HomesIn returns the storages that may be home to some of keys.
func (set *Set) HomesIn(keys keyexpr.Expr) []*Storage {
	return set.table().homesIn(layout.Scope{Keys: keys})
}

// Named returns a storage by its name. Of one that is moving, it returns the one on the new volume.
func (set *Set) Named(name string) (*Storage, bool) {
	s := set.table().named(name)
	return s, s != nil
}

// List returns the configured storages in order, then those that are retiring.
func (set *Set) List() []*Storage { return slices.Clone(set.table().listed) }

// Followers returns what keeps the log from being trimmed for the storages' sake.
func (set *Set) Followers() []follow.Follower {
	return append(slices.Clip(set.table().followers), set.history.Followers()...)
}

// ErrNoStorage returns the refusal of a name that no storage has.
func ErrNoStorage(name string) error {
	return wire.Errorf(wire.NotFound, "there is no storage %.80q; see: freshet storage list", name)
}

// CheckValue refuses a put that is too large for the hub, or for the volume of a storage that follows its key.
func (set *Set) CheckValue(c *change.Change) error {
	if err := CheckSize(c, "", 0); err != nil {
		return err
	}
	for _, s := range set.table().listed {
		if s.valueBytes == 0 || s.dropping {
			continue
		}
		if err := CheckSize(c, s.Volume, s.valueBytes); err != nil && s.worker.Desired().Plan.Follows(c.Key) {
			return err
		}
	}
	return nil
}

// ValueLimits returns a text that changes whenever a storage with a limit on the size of values starts or stops
// following some of the keys, or gets another limit. It is empty if there is no such storage.
func (set *Set) ValueLimits(keys keyexpr.Expr) string {
	var limits strings.Builder
	for _, s := range set.table().listed {
		if s.valueBytes == 0 || s.dropping || !s.Keys().Intersects(keys) {
			continue
		}
		fmt.Fprintf(&limits, " %s %s limit %d", s.ID(), s.Keys(), s.valueBytes)
		if s.leaving {
			limits.WriteString(" leaving")
		}
	}
	return limits.String()
}

// CheckSize refuses a put that is past the hub's limit, or past a volume's limit if that is not zero.
func CheckSize(c *change.Change, volume string, limit int) error {
	switch size := max(len(c.Value), len(c.Before)); {
	case size > change.MaxValueBytes:
		return wire.Errorf(wire.TooLarge, "the value of %s has %d bytes; the limit is 4 MiB", c.Key, size).About(c.Key)
	case limit > 0 && len(c.Value) > limit:
		return wire.Errorf(wire.TooLarge, "the value of %s has %d bytes; the limit of volume %q is %d",
			c.Key, len(c.Value), volume, limit).About(c.Key)
	}
	return nil
}
