package store

import (
	"slices"

	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/wire"
)

// Status returns the storage's present state.
func (s *Storage) Status() wire.StorageStatus {
	t := s.set.table()
	id := s.ID()
	latest := t.at(id)
	if latest != nil {
		s = latest
	}
	leaving := s.leaving || latest == nil
	awaited := t.transition.Awaits(id)
	status := wire.StorageStatus{
		Name:        s.Name,
		Keys:        s.Keys(),
		Volume:      s.Volume,
		StripPrefix: s.StripPrefix,
		State:       wire.Live,
		Home:        t.isHome(id),
		Added:       !leaving && t.state.Overrides.Added.Has(s.Name),
		Promoted:    !leaving && slices.Contains(t.state.Overrides.Promoted, s.Name),
		Pending:     awaited || t.state.Layout.LacksAdoptedRows(id) || t.state.Layout.HasUnmergedRows(id),
		Retiring:    leaving,
	}
	if !s.Keeps() {
		return status
	}
	v := s.worker.View()
	status.State = v.State()
	if v.Fault != nil {
		status.Error = v.Fault.Error()
	}
	if s.dropping {
		status.Dropping = true
		return status
	}
	status.History = s.set.history.Status(id)
	status.Pending = status.Pending || status.History != nil && status.History.Since.IsZero() && !leaving
	if status.State == wire.Filling || awaited {
		status.Copied = v.Checkpoint.Copied
	}
	status.LagCommits, status.LagBytes = s.set.lag(v)
	for _, index := range s.Indexes {
		if slices.ContainsFunc(v.Indexes, index.Equal) {
			status.Indexes = append(status.Indexes, index.String())
		} else {
			status.Building = append(status.Building, index.String())
		}
	}
	return status
}

// lag returns how much of the log a storage has yet to apply.
func (set *Set) lag(v *worker.View) (commits uint64, bytes int64) {
	end := set.Feed.End()
	from := set.Feed.Base()
	if neverReached := v.Desired == nil; neverReached && v.Durable.Index > from.Index {
		from = v.Durable
	}
	return end.Index - max(v.Applied.Index, from.Index), end.Offset - max(v.Applied.Offset, from.Offset)
}
