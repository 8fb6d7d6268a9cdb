package cli

import (
	"fmt"

	"github.com/freshet-hub/freshet/client"
)

type alignCommands struct {
	Align alignCommand `cmd:"" help:"Compare two storages on the keys that both follow, and repair them if asked."`
}

type alignCommand struct {
	A      string `arg:"" name:"storage"`
	B      string `arg:"" name:"other"`
	Repair bool   `help:"Make each key that differs equal to its home's."`
}

func (c *alignCommand) Run(s *session) error {
	align := s.hub.AlignStorages
	if c.Repair {
		align = s.hub.RepairStorages
	}
	result, err := align(s.ctx, c.A, c.B)
	if err != nil {
		return err
	}
	for _, d := range result.Differences {
		if s.terminal {
			s.say("%s: %s", d.Key, d.How)
		}
	}
	if err := s.result(result, "%s compared, %s differed, %s repaired.", count(result.Rows, "row"), count(result.Differing, "key"), count(result.Repaired, "row")); err != nil || c.Repair || result.Differing == 0 {
		return err
	}
	s.note("To make them equal to their home: freshet storage align %s %s --repair", c.A, c.B)
	return errReported
}

type linkCommands struct {
	Reseed reseedCommand `cmd:"" help:"Make this hub's copy of a link's keys give way to the other hub's."`
}

type reseedCommand struct {
	Name string `arg:"" help:"The source that follows the other hub."`
	confirmation
}

func (c *reseedCommand) Run(s *session) error {
	err := c.ask(s, func() (string, error) {
		plan, err := s.hub.Reseed(s.ctx, c.Name, client.ReseedOptions{DryRun: true})
		return fmt.Sprintf("This copies %s from the other hub, deletes %s that it no longer has, and keeps %s that only this hub has.",
			count(plan.Copied, "row"), count(plan.Deleted, "key"), count(plan.Kept, "key")), err
	})
	if err != nil {
		return err
	}
	result, err := s.hub.Reseed(s.ctx, c.Name, client.ReseedOptions{})
	if err != nil {
		return err
	}
	return s.result(result, "Copied %s and deleted %s. The link goes on, both ways if it has two.", count(result.Copied, "row"), count(result.Deleted, "key"))
}
