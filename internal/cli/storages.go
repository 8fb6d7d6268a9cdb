package cli

import (
	"strings"

	"github.com/freshet-hub/freshet/wire"
)

func (s *session) listStorages(storages []wire.StorageStatus) error {
	err := list(s, storages, "storage keys volume state lag indexes", func(st wire.StorageStatus) []string {
		state, indexes := string(st.State), strings.Join(st.Indexes, " ")
		if st.Retiring {
			state += ", retiring"
		}
		if len(st.Building) > 0 {
			indexes += " (building " + strings.Join(st.Building, " ") + ")"
		}
		return []string{st.Name, st.Keys.String(), st.Volume, state, count(int(st.LagCommits), "commit"), indexes}
	})
	for _, st := range storages {
		if st.Error != "" && s.terminal {
			s.say("\n%s: %s", st.Name, st.Error)
		}
	}
	return err
}

type storageCommands struct {
	List    storageListCommand    `cmd:"" default:"1" help:"List the storages, with their state and lag."`
	Rebuild storageRebuildCommand `cmd:"" help:"Discard what a storage holds, and refill it from the log or another storage."`
	Adopt   storageAdoptCommand   `cmd:"" help:"Accept a failed storage with whatever it holds."`
	alignCommands
}

type storageListCommand struct{}

func (storageListCommand) Run(s *session) error {
	status, err := s.hub.Status(s.ctx)
	if err != nil {
		return err
	}
	return s.listStorages(status.Storages)
}

type storageRebuildCommand named

func (c *storageRebuildCommand) Run(s *session) error {
	status, err := s.hub.RebuildStorage(s.ctx, c.Name)
	if err != nil {
		return err
	}
	return s.result(status, "Storage %s is being refilled, and answers when it is whole; see: freshet status", c.Name)
}

type storageAdoptCommand named

func (c *storageAdoptCommand) Run(s *session) error {
	status, err := s.hub.AdoptStorage(s.ctx, c.Name)
	if err != nil {
		return err
	}
	return s.result(status, "Storage %s is adopted. Other storages of its keys may differ from it until they are rebuilt.", c.Name)
}
