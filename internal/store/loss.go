package store

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/internal/store/layout"
	"github.com/freshet-hub/freshet/internal/store/read"
	"github.com/freshet-hub/freshet/internal/store/worker"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/storage"
	"github.com/freshet-hub/freshet/wire"
)

// countedRisk is a risk whose keys exist, or could not be counted.
type countedRisk struct {
	risk layout.Risk
	loss wire.Loss
}

func (c countedRisk) refusal() error { return c.risk.Refusal(c.loss) }

// countRisks returns the keys that a transition to the wanted storages would lose, and that have no consent yet.
func (set *Set) countRisks(
	ctx context.Context, l *layout.Layout, wanted layout.Assignments, timeout time.Duration,
) (counted []countedRisk) {
	for _, risk := range l.Risks(wanted) {
		s := set.table().at(risk.From.ID())
		if s == nil {
			continue
		}
		loss := s.countSettled(ctx, risk.From, risk.To.Scope.Outer(), risk.Loses, timeout)
		if loss.Keys > 0 || loss.Uncounted {
			counted = append(counted, countedRisk{risk: risk, loss: loss})
		}
	}
	return counted
}

// abandonRisks gives the layout consent to lose the keys that no wanted storage would keep persistently. It refuses
// unless the edit asks for that, and its caller may manage them all.
func (set *Set) abandonRisks(
	ctx context.Context, e Edit, l *layout.Layout, wanted layout.Assignments,
) (loss wire.Loss, err error) {
	counted := set.countRisks(ctx, l, wanted, set.Timeout)
	if ctx.Err() != nil {
		return loss, context.Cause(ctx)
	}
	for _, c := range counted {
		if e.May(c.risk.From.Scope.Outer()) != nil && e.May(c.risk.To.Scope.Outer()) != nil {
			return loss, wire.Errorf(wire.Forbidden, "a change that is under way leaves behind keys on which this "+
				"token has no admin right; try again when that is over, see: freshet storage list")
		}
	}
	for _, c := range counted {
		if !e.Abandon && !e.DryRun {
			return loss, wire.Errorf(wire.Conflict, "%v. To go on without those keys, %s",
				c.refusal(), worker.HowToAbandon)
		}
		l.Abandon(c.risk.From.ID(), wanted)
		loss = loss.Plus(c.loss)
	}
	return loss, nil
}

// countOnlyCopies counts the keys of a storage that is given up which no other keeps persistently.
func (set *Set) countOnlyCopies(ctx context.Context, l *layout.Layout, s *Storage) wire.Loss {
	settled := l.Settled.Find(s.ID())
	keepers := l.Keepers()
	if settled == nil || !s.Keeps() || keepers.Covers(settled.Scope) {
		return wire.Loss{}
	}
	lost := func(key string) bool { return settled.Scope.Contains(key) && !keepers.Contains(key) }
	return s.countSettled(ctx, settled, settled.Scope.Outer(), lost, set.Timeout)
}

// countSettled counts the live keys within an expression for which lost is true, once the storage holds its settled
// assignment as of the log's end. If it does not within the timeout, the loss is Uncounted.
func (s *Storage) countSettled(
	ctx context.Context, settled *layout.Assignment, within keyexpr.Expr, lost func(string) bool, timeout time.Duration,
) (loss wire.Loss) {
	end := s.set.Feed.End().Index
	terms := s.set.terms(s.set.table(), func(v *worker.View) bool { return v.Holds(settled, end) })
	terms.Timeout = timeout
	_, err := s.worker.Read(ctx, terms, func(v *worker.View) (marks storage.Marks, err error) {
		loss, marks, err = read.CountLoss(ctx, v.Driver, within, s.set.Clock.Now(), lost)
		return marks, err
	})
	loss.Uncounted = err != nil
	return loss
}

// abandonHistory reports whether the wanted storages would lose versions of a history. It refuses unless the edit asks
// for that.
func (e Edit) abandonHistory(before, wanted layout.Assignments) (lost bool, err error) {
	for _, risk := range layout.HistoryRisks(before, wanted) {
		if risk.From.Name != e.Name {
			continue
		}
		if !e.Abandon && !e.DryRun {
			return false, wire.Errorf(wire.Conflict, "%v. To go on without those versions, %s",
				risk.Refusal(), worker.HowToAbandon)
		}
		lost = true
	}
	return lost, nil
}
