package cli

import (
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func (s *session) listStorages(storages []wire.StorageStatus) error {
	header := "storage keys volume role state lag indexes"
	anyHistory := slices.ContainsFunc(storages, func(st wire.StorageStatus) bool { return st.History != nil })
	if anyHistory {
		header += " history"
	}
	err := list(s, storages, header, func(st wire.StorageStatus) []string {
		indexes := strings.Join(st.Indexes, " ")
		if len(st.Building) > 0 {
			indexes += " (building " + strings.Join(st.Building, " ") + ")"
		}
		lag := count(int(st.LagCommits), "commit")
		cells := []string{st.Name, st.Keys.String(), st.Volume, storageRole(st), storageState(st), lag, indexes}
		if anyHistory {
			cells = append(cells, historyState(st.History))
		}
		return cells
	})
	for _, st := range storages {
		if message := storageError(st); message != "" && s.terminal {
			s.say("\n%s: %s", st.Name, message)
		}
	}
	return err
}

func storageRole(st wire.StorageStatus) string {
	role := "replica"
	if st.Home {
		role = "home"
	}
	if st.Promoted {
		role += ", promoted"
	}
	if st.Added {
		role += ", added"
	}
	return role
}

func storageState(st wire.StorageStatus) string {
	state := string(st.State)
	switch {
	case st.Dropping && st.Error == "":
		return "dropping"
	case st.Dropping:
		return state + ", dropping"
	case st.Retiring:
		return state + ", retiring"
	case st.State == wire.Filling:
		return state + ", " + count(st.Copied, "row")
	case st.Pending:
		return state + ", pending"
	}
	return state
}

type storageCommands struct {
	List    storageListCommand    `cmd:"" default:"1" help:"List the storages, with their state and lag."`
	Add     storageAddCommand     `cmd:"" help:"Add a storage, or change an added one. It is backfilled online."`
	Promote storagePromoteCommand `cmd:"" help:"Make a storage the home of all its keys."`
	Remove  storageRemoveCommand  `cmd:"" help:"Remove a storage that was added, after handing its keys to others. --abandon skips the handover."`
	Rebuild storageRebuildCommand `cmd:"" help:"Empty a storage, and backfill it from the log or another storage."`
	Adopt   storageAdoptCommand   `cmd:"" help:"Accept a failed storage with whatever it holds."`
	alignCommands
}

type storageListCommand struct{}

func (storageListCommand) Run(s *session) error {
	storages, err := s.hub.Storages(s.ctx)
	if err != nil {
		return err
	}
	return s.listStorages(storages)
}

// lossFlags are the flags of a command that could remove the last copy of some keys.
type lossFlags struct {
	Abandon bool `help:"Proceed even if keys, or old versions of them, would be lost."`
	DryRun  bool `help:"Say how many keys would be lost, and change nothing."`
}

// report prints how many keys a command loses. Done is true after a dry run, when the command should stop.
func (f lossFlags) report(s *session, loss wire.Loss) (done bool, err error) {
	if f.DryRun {
		return true, s.result(loss, "This would lose %s.", loss)
	}
	if f.Abandon {
		s.note("This abandons %s.", loss)
	}
	return false, nil
}

type storageAddCommand struct {
	Name        string       `arg:""`
	Keys        keyexpr.Expr `required:"" placeholder:"EXPR" help:"The keys to keep, such as 'shop/orders/**'."`
	Volume      string       `placeholder:"NAME" help:"A volume in the configuration (default: its default_volume)."`
	StripPrefix string       `placeholder:"PREFIX" help:"Remove this prefix from the keys in the database."`
	Index       []string     `sep:"none" placeholder:"PATH,..." help:"An index of one or more paths. May be repeated."`
	History     string       `placeholder:"DURATION" help:"Keep every version for so long, such as 30d, or 'off'."`
	Promote     bool         `help:"Make it the home of its keys even if another storage declares them."`
	Drop        bool         `help:"If this moves it to another volume, empty the old one afterwards."`
	lossFlags
	waitFlags
}

func (c *storageAddCommand) Run(s *session) error {
	keep, err := s.historySetting(c.Name, c.History)
	if err != nil {
		return err
	}
	definition := wire.Storage{Keys: c.Keys, Volume: c.Volume, StripPrefix: c.StripPrefix, History: keep}
	for _, text := range c.Index {
		definition.Indexes = append(definition.Indexes, parseIndex(text))
	}
	options := wire.StorageOptions{Promote: c.Promote, Abandon: c.Abandon, Drop: c.Drop, DryRun: c.DryRun}
	status, err := s.hub.DefineStorage(s.ctx, c.Name, definition, options)
	if err != nil {
		return err
	}
	if done, err := c.report(s, status.Loss); done {
		return err
	}
	return c.awaitChange(s, status)
}

// parseIndex parses an index in the form that "storage list" prints: paths separated by commas, in which a literal
// comma is escaped with a backslash.
func parseIndex(text string) (index wire.Index) {
	// Replacing an escaped backslash with itself keeps it from escaping a comma that follows.
	separated := strings.NewReplacer(`\\`, `\\`, `\,`, ",", ",", "\x00").Replace(text)
	for path := range strings.SplitSeq(separated, "\x00") {
		index = append(index, query.ParsePath(path))
	}
	return index
}

type storagePromoteCommand struct {
	Name    string `arg:""`
	Abandon bool   `help:"Proceed even if its volume is memory or none."`
	waitFlags
}

func (c *storagePromoteCommand) Run(s *session) error {
	status, err := s.hub.PromoteStorage(s.ctx, c.Name, wire.StorageOptions{Abandon: c.Abandon})
	if err != nil {
		return err
	}
	return c.awaitChange(s, status)
}

type storageRemoveCommand struct {
	Name string `arg:""`
	Drop bool   `help:"Empty its database afterwards."`
	lossFlags
	waitFlags
}

func (c *storageRemoveCommand) Run(s *session) error {
	options := wire.StorageOptions{Abandon: c.Abandon, Drop: c.Drop}
	if c.Abandon || c.DryRun {
		loss, err := s.hub.RemovalLoss(s.ctx, c.Name, options)
		if err != nil {
			return err
		}
		if done, err := c.report(s, loss); done {
			return err
		}
	}
	if err := s.hub.RemoveStorage(s.ctx, c.Name, options); err != nil {
		return err
	}
	if c.NoWait {
		s.note("Storage %s is retiring; see: freshet storage list", c.Name)
		return nil
	}
	switch stays, err := s.awaitStorage(c.Name); {
	case err != nil:
		return err
	case stays != nil:
		s.note("Storage %s has left its old volume, and is on %s.", c.Name, stays.Volume)
	case c.Drop:
		s.note("Storage %s is removed, and its data is dropped.", c.Name)
	default:
		s.note("Storage %s is removed. What it kept on a disk is left there.", c.Name)
	}
	return nil
}

type storageRebuildCommand struct {
	Name string `arg:""`
	lossFlags
}

func (c *storageRebuildCommand) Run(s *session) error {
	status, err := s.hub.RebuildStorage(s.ctx, c.Name, wire.StorageOptions{Abandon: c.Abandon, DryRun: c.DryRun})
	if err != nil {
		return err
	}
	if done, err := c.report(s, status.Loss); done {
		return err
	}
	return s.result(status, "Storage %s is being backfilled, and serves reads when that ends; see: freshet status",
		c.Name)
}

type storageAdoptCommand struct {
	Name string `arg:""`
	lossFlags
	waitFlags
}

func (c *storageAdoptCommand) Run(s *session) error {
	status, err := s.hub.AdoptStorage(s.ctx, c.Name, wire.StorageOptions{Abandon: c.Abandon, DryRun: c.DryRun})
	if err != nil {
		return err
	}
	if done, err := c.report(s, status.Loss); done {
		return err
	}
	return c.awaitChange(s, status)
}
