package hub

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/wire"
)

// addPartitionStatus adds the status of the numbered partition to that of the hub. Counts are summed, and a storage,
// a source or a sink gets the worst state that it has in any partition.
func addPartitionStatus(total, partition *wire.Status, number int) {
	log := &total.Log
	log.Start = change.JoinPositions(log.Start, partition.Log.Start)
	log.Head = change.JoinPositions(log.Head, partition.Log.Head)
	log.Commits += partition.Log.Commits
	log.Bytes += partition.Log.Bytes
	log.BudgetBytes += partition.Log.BudgetBytes
	log.Refusing = cmp.Or(log.Refusing, partition.Log.Refusing)

	keepWorse := func(state *wire.State, message *string, otherState wire.State, otherMessage string) {
		bestFirst := []wire.State{wire.Live, wire.CatchingUp, wire.Filling, wire.Starting, wire.Down, wire.Failed}
		isWorse := slices.Index(bestFirst, otherState) > slices.Index(bestFirst, *state)
		if otherMessage != "" && (isWorse || *message == "") {
			*message = fmt.Sprintf("partition %d: %s", number, otherMessage)
		}
		if isWorse {
			*state = otherState
		}
	}

	storageName := func(s *wire.StorageStatus) string { return s.Volume + "/" + s.Name }
	total.Storages = mergeByName(total.Storages, partition.Storages, storageName, func(sum, s *wire.StorageStatus) {
		keepWorse(&sum.State, &sum.Error, s.State, s.Error)
		sum.LagCommits += s.LagCommits
		sum.LagBytes += s.LagBytes
		sum.Copied += s.Copied
		sum.Pending = sum.Pending || s.Pending
		if sum.History != nil && s.History != nil {
			keepWorse(&sum.History.State, &sum.History.Error, s.History.State, s.History.Error)
			sum.History.LagCommits += s.History.LagCommits
			sum.History.Gaps = append(sum.History.Gaps, s.History.Gaps...)
			// The history is complete from its latest start, and not at all while one partition has none.
			since := s.History.Since
			if since.IsZero() || !sum.History.Since.IsZero() && since.After(sum.History.Since) {
				sum.History.Since = since
			}
		}
		if len(s.Building) > len(sum.Building) {
			sum.Indexes = s.Indexes
			sum.Building = s.Building
		}
	})

	sourceName := func(s *wire.SourceStatus) string { return s.Name }
	total.Sources = mergeByName(total.Sources, partition.Sources, sourceName, func(sum, s *wire.SourceStatus) {
		keepWorse(&sum.State, &sum.Error, s.State, s.Error)
		sum.Accepted += s.Accepted
		sum.Rejected += s.Rejected
		sum.Filtered += s.Filtered
		sum.Reports = append(sum.Reports, s.Reports...)
		sum.ErrorAt = cmp.Or(sum.ErrorAt, s.ErrorAt)
	})

	sinkName := func(s *wire.SinkStatus) string { return s.Name }
	total.Sinks = mergeByName(total.Sinks, partition.Sinks, sinkName, func(sum, s *wire.SinkStatus) {
		keepWorse(&sum.State, &sum.Error, s.State, s.Error)
		sum.LagCommits += s.LagCommits
		sum.LagBytes += s.LagBytes
		sum.Delivered += s.Delivered
		sum.HasRejected = sum.HasRejected || s.HasRejected
		sum.ErrorAt = cmp.Or(sum.ErrorAt, s.ErrorAt)
	})
}

// mergeByName adds each item of more to the item of total that has its name, or appends it if there is none.
func mergeByName[T any](total, more []T, name func(*T) string, add func(sum, item *T)) []T {
	indexes := make(map[string]int, len(total))
	for i := range total {
		indexes[name(&total[i])] = i
	}
	for i := range more {
		if at, known := indexes[name(&more[i])]; known {
			add(&total[at], &more[i])
		} else {
			total = append(total, more[i])
		}
	}
	return total
}
