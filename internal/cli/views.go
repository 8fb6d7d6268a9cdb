package cli

import (
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

type viewCommands struct {
	List   viewListCommand   `cmd:"" default:"1" help:"List the views, with their state and lag."`
	Show   viewShowCommand   `cmd:"" help:"Print a view's definition, state and failed rows as JSON."`
	Add    viewAddCommand    `cmd:"" help:"Add a view, or replace the definition of one, and wait for its rows."`
	Remove viewRemoveCommand `cmd:"" help:"Delete a view and its rows."`
}

type viewListCommand struct{}

func (viewListCommand) Run(s *session) error {
	views, err := s.hub.Views(s.ctx)
	if err != nil {
		return err
	}
	if s.terminal && len(views) == 0 {
		s.note("There are no views; see: freshet view add --help")
	}
	return s.listViews(views)
}

func (s *session) listViews(views []wire.ViewInfo) error {
	err := list(s, views, "view from key state lag failed", func(v wire.ViewInfo) []string {
		state := string(v.State)
		if v.Backfilled > 0 {
			state += " (" + count(int(v.Backfilled), "row") + ")"
		}
		lag := count(int(v.LagCommits), "commit")
		return []string{v.Name, v.From, v.Key, state, lag, count(int(v.FailedRows), "row")}
	})
	for _, v := range views {
		s.printTrouble(v.Name, v.State, wire.Trouble{Error: v.Error})
	}
	return err
}

type viewShowCommand named

func (c *viewShowCommand) Run(s *session) error {
	info, err := s.hub.View(s.ctx, c.Name)
	if err != nil {
		return err
	}
	return s.jsonLine(info)
}

type viewAddCommand struct {
	Name    string   `arg:""`
	From    string   `help:"The input: a stream, a view or a key expression." placeholder:"INPUT" required:""`
	Where   string   `help:"A condition on the input's rows." placeholder:"EXPR"`
	GroupBy []string `help:"A field, or NAME=EXPRESSION. Repeat it for more." placeholder:"COLUMN" sep:"none"`
	Select  []string `help:"A column, as in 'n=count()'. Repeat it for more." placeholder:"COLUMN" sep:"none"`
	Having  string   `help:"A condition on the groups, which names columns." placeholder:"EXPR"`
	Key     string   `help:"The rows' keys (default: NAME, and a chunk for each --group-by)." placeholder:"TEMPLATE"`
	Expiry  string   `help:"keep, to leave expired rows counted." placeholder:"WHAT"`
	Abandon bool     `help:"Give up counts that a rebuild would lose, and replace any values of the keys."`
	NoWait  bool     `help:"Return at once, while the hub computes the rows."`
}

func (c *viewAddCommand) Run(s *session) error {
	definition := wire.View{
		From:    c.From,
		Where:   c.Where,
		GroupBy: query.ParseNamedList(c.GroupBy...),
		Select:  query.ParseNamedList(c.Select...),
		Having:  c.Having,
		Key:     c.Key,
		Expiry:  c.Expiry,
	}
	info, err := s.hub.DefineView(s.ctx, c.Name, definition, wire.ViewOptions{Abandon: c.Abandon})
	if err == nil && !c.NoWait {
		info, err = s.waitForView(info)
	}
	if err != nil {
		return err
	}
	if info.Error != "" {
		s.note("View %s is %s: %s", c.Name, info.State, info.Error)
	}
	if len(info.Failures) > 0 {
		first := info.Failures[0]
		s.note("It leaves out %s, such as %s: %s; see: freshet view show %s",
			count(int(info.FailedRows), "row"), first.Key, first.Reason, c.Name)
	}
	return s.result(info, "View %s has the keys %s; see: freshet query %[1]s", c.Name, info.Keys)
}

// waitForView returns a view once its backfill has ended, or cannot go on at present.
func (s *session) waitForView(info wire.ViewInfo) (_ wire.ViewInfo, err error) {
	pause := backoff.Backoff{Initial: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	noteAt := time.Now().Add(2 * time.Second)
	for info.State == wire.Filling || info.State == wire.Starting && info.Error == "" {
		if time.Now().After(noteAt) {
			read := count(int(info.Backfilled), "row")
			s.note("View %s has read %s. It goes on if you interrupt this.", info.Name, read)
			noteAt = time.Now().Add(10 * time.Second)
		}
		if err := pause.Wait(s.ctx); err != nil {
			return info, err
		}
		if info, err = s.hub.View(s.ctx, info.Name); err != nil {
			return info, err
		}
	}
	return info, nil
}

type viewRemoveCommand struct {
	Name string `arg:""`
	confirmation
}

func (c *viewRemoveCommand) Run(s *session) error {
	err := c.ask(s, func() (string, error) {
		info, err := s.hub.View(s.ctx, c.Name)
		return fmt.Sprintf("This deletes view %s and its rows, which are the keys %s.", c.Name, info.Keys), err
	})
	if err != nil {
		return err
	}
	if err := s.hub.RemoveView(s.ctx, c.Name); err != nil {
		return err
	}
	s.note("View %s and its rows are removed.", c.Name)
	return nil
}
