package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

type historyCommand struct {
	Keys    string   `arg:"" name:"expr" help:"A key, a key expression, or a stream's name."`
	Since   timeFlag `placeholder:"TIME" help:"Start at this time, or this long ago, such as 1h."`
	Until   timeFlag `placeholder:"TIME" help:"Stop before this time."`
	Storage string   `placeholder:"NAME" help:"Read the history of this storage."`
	Limit   int      `placeholder:"N" help:"Stop after this many changes."`
	Erase   bool     `help:"Erase the history of one key for good."`
	confirmation
}

func (c *historyCommand) Run(s *session) error {
	options := wire.HistoryOptions{
		Since:   wire.Time{Time: c.Since.Time},
		Until:   wire.Time{Time: c.Until.Time},
		Storage: c.Storage,
		Limit:   min(c.Limit, wire.MaxHistoryChanges),
	}
	if c.Erase && options != (wire.HistoryOptions{}) {
		return errors.New("--erase removes a key's versions of all times, from all storages; leave the other flags out")
	}
	if c.Erase {
		return c.erase(s)
	}
	keys, err := s.keysOf(c.Keys)
	if err != nil {
		return err
	}
	printed := 0
	for change, err := range s.hub.History(s.ctx, keys.String(), options) {
		if err != nil {
			return err
		}
		value := printable(valueText(&change.Payload))
		clock := change.Time.Local().Format(time.DateTime + ".000")
		if err := s.result(&change, "%s  %-6s  %s  %s", clock, change.Op, change.Key, value); err != nil {
			return err
		}
		printed++
		if printed == c.Limit {
			break
		}
	}
	return nil
}

func (c *historyCommand) erase(s *session) error {
	if keys, err := keyexpr.Parse(c.Keys); err == nil && !keys.IsKey() {
		return errors.New("--erase takes one key at a time, and no wildcard")
	}
	effect := func() (string, error) { return fmt.Sprintf("This erases the history of %s for good.", c.Keys), nil }
	if err := c.ask(s, effect); err != nil {
		return err
	}
	// An erasure succeeds for any key, so a misspelt one would go unnoticed. If this read fails, there is just no note.
	before, err := s.hub.HistoryPage(s.ctx, c.Keys, wire.HistoryOptions{Limit: 1})
	unknown := err == nil && len(before.Results) == 0
	erased, err := s.hub.EraseHistory(s.ctx, c.Keys)
	if err != nil {
		return err
	}
	if !erased.Present.IsZero() {
		s.note("The key still has a value. To erase that too, delete the key and run this again.")
	} else if unknown {
		s.note("The history had no change of this key. Unless it was erased before, check its spelling.")
	}
	return s.result(erased, "The history of %s is erased.", c.Keys)
}

// historySetting returns the setting history of a storage that is being added, from the text of its flag. Without the
// flag a storage keeps the setting that it has, because the hub refuses a definition that drops it.
func (s *session) historySetting(name, flag string) (wire.Duration, error) {
	switch flag {
	case "off":
		return 0, nil
	case "":
		storages, err := s.hub.Storages(s.ctx)
		for _, st := range storages {
			if st.Name == name && !st.Retiring && st.History != nil {
				s.note("Storage %s keeps its history of %v.", name, st.History.Keep)
				return st.History.Keep, nil
			}
		}
		return 0, err
	}
	keep, err := wire.ParseDuration(flag)
	if err != nil {
		return 0, fmt.Errorf("--history: %w", err)
	}
	return keep, nil
}

// historyState describes a storage's history for a cell of a table.
func historyState(h *wire.HistoryStatus) string {
	if h == nil {
		return ""
	}
	if h.State != wire.Live {
		return string(h.State)
	}
	since := "since " + h.Since.Local().Format(time.DateTime)
	if len(h.Gaps) > 0 {
		return since + ", with " + count(len(h.Gaps), "gap")
	}
	return since
}

// storageError returns the error of a storage, or else that of its history.
func storageError(st wire.StorageStatus) string {
	if st.History == nil || st.History.Error == "" {
		return st.Error
	}
	return cmp.Or(st.Error, "its history: "+st.History.Error)
}
