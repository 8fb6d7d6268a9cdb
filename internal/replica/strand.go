package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/storage"
)

// consent is leave to go on without the keys of one place. That for a storage which
// stays holds only for the configuration that it was given to, whose print is Terms.
type consent struct {
	Place string `json:"place"`
	Terms string `json:"terms,omitzero"`
}

func consentTo(place string, wanted []holding) consent {
	c := consent{Place: place}
	if find(wanted, place) != nil {
		for _, h := range wanted {
			c.Terms = digest("%s %s %s", c.Terms, h.place(), h.Scope.print())
		}
	}
	return c
}

func (l *layout) abandon(place string, wanted []holding) {
	l.Abandoning = with(l.Abandoning, consentTo(place, wanted))
}

func (l *layout) abandons(place string) bool {
	return slices.ContainsFunc(l.Abandoning, func(c consent) bool { return c.Place == place })
}

// strandedError says whose keys a configuration would leave behind, and why.
type strandedError struct{ name, why string }

func (e *strandedError) Error() string { return "this would leave keys behind: " + e.why }

func stranded(h *holding, format string, args ...any) error {
	return &strandedError{h.Name, fmt.Sprintf(format, args...)}
}

// atStart adds the way out for a hub that is starting.
func atStart(err error) error {
	if e, ok := errors.AsType[*strandedError](err); ok {
		return fmt.Errorf("%w. Undo the change or, to go on without those keys, start once with --abandon %s", err, e.name)
	}
	return err
}

// stranding returns the places with keys on a disk that no wanted storage would
// keep on one. The error tells of the first.
func (set *Set) stranding(ctx context.Context, l layout, wanted []holding, patience time.Duration) (places []string, first error) {
	a := set.now()
	for _, old := range l.Holdings {
		s := a.at(old.place())
		if s == nil || !old.durable() || !old.narrowsIn(wanted) || slices.Contains(l.Abandoning, consentTo(old.place(), wanted)) {
			continue
		}
		if err := s.strands(ctx, a, &old, wanted, patience); err != nil {
			if places = append(places, old.place()); first == nil {
				first = err
			}
		}
	}
	return places, first
}

func (s *instance) strands(ctx context.Context, a *arrangement, old *holding, wanted []holding, patience time.Duration) error {
	kept := except(wanted, func(h holding) bool { return !h.durable() })
	lost := func(key string) bool {
		return old.Scope.contains(key) && !slices.ContainsFunc(kept, func(h holding) bool { return h.Scope.contains(key) })
	}
	for _, h := range wanted {
		covered := slices.ContainsFunc(kept, func(k holding) bool { return k.Scope.covers(h.Scope) || k.Scope.covers(old.Scope) })
		if h.durable() || covered || !h.Scope.meets(old.Scope) {
			continue
		}
		key, err := s.findKey(ctx, a, old, h.Scope, lost, patience)
		if err != nil {
			return stranded(old, "storage %q may hold keys that would go to volume %q, and cannot be asked (%v)", old.Name, h.Volume, err)
		} else if key != "" {
			return stranded(old, "storage %q holds keys such as %s, which would go to volume %q and be lost", old.Name, key, h.Volume)
		}
	}
	return nil
}

// findKey returns a live key within a scope that is wanted, or "".
func (s *instance) findKey(ctx context.Context, a *arrangement, held *holding, within scope, wanted func(string) bool, patience time.Duration) (key string, err error) {
	var plan storage.Plan
	plan.From, plan.To = within.outer().Bounds()
	now, end := s.set.Clock.Now(), s.set.Feed.End().Index
	_, err = s.read(ctx, a, patience, func(v *view) bool { return v.holds(held, end) }, func(v *view) (storage.Marks, error) {
		report, err := v.driver.Scan(ctx, plan, func(row *change.Change) bool {
			if row.Live(now) && wanted(row.Key) {
				key = strings.Clone(row.Key)
			}
			return key == ""
		})
		return report.Marks, err
	})
	return key, err
}
