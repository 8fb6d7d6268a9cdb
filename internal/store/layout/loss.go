package layout

import (
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/wire"
)

// Consent is an operator's permission to go on without keys of one storage.
type Consent struct {
	ID ID `json:"place"`
	// Terms is the fingerprint of a configuration. The consent then covers only the keys that this configuration
	// has no persistent storage for, and the storage hands over its other keys as usual. If Terms is empty, the
	// storage was given up, and hands over nothing.
	Terms string `json:"terms,omitzero"`
}

func consentTo(id ID, wanted Assignments) Consent {
	c := Consent{ID: id}
	for _, a := range wanted {
		c.Terms = Digest("%s %s %s", c.Terms, a.ID(), a.Scope.Fingerprint())
	}
	return c
}

func (c Consent) appliesTo(wanted Assignments) bool {
	if c.Terms == "" {
		return wanted.Find(c.ID) == nil
	}
	return c == consentTo(c.ID, wanted)
}

// Abandon consents to the loss of those keys of a storage that no wanted storage would keep persistently.
func (l *Layout) Abandon(id ID, wanted Assignments) {
	l.Consents = with(l.Consents, consentTo(id, wanted))
}

// GiveUp consents to a storage leaving without handing over any key.
func (l *Layout) GiveUp(id ID) { l.Consents = with(l.Consents, Consent{ID: id}) }

// GivenUp reports whether a storage may leave without handing over any key.
func (l *Layout) GivenUp(id ID) bool { return slices.Contains(l.Consents, Consent{ID: id}) }

// mayAbandon reports whether a storage may be left with keys that no other has.
func (l *Layout) mayAbandon(id ID) bool {
	return slices.ContainsFunc(l.Consents, func(c Consent) bool { return c.ID == id })
}

// LossError refuses a configuration that would leave keys behind, or delete versions from a history.
type LossError struct {
	// Storage is the name of the storage that has the keys.
	Storage string
	// History says that only old versions of the keys would be lost.
	History bool
	reason  string
}

func (e *LossError) Error() string {
	if e.History {
		return "this would lose old versions: " + e.reason
	}
	return "this would leave keys behind: " + e.reason
}

func errLoss(holder *Assignment, format string, args ...any) error {
	return &LossError{Storage: holder.Name, reason: fmt.Sprintf(format, args...)}
}

// Risk describes keys that would go from a persistent storage to one on the volume "memory" or "none". Whether
// there are any such keys, only the storage's rows can tell.
type Risk struct {
	From, To *Assignment
	// elsewhere has the wanted storages that keep a key persistently, or that come before To.
	elsewhere Assignments
}

// Loses reports whether a key is among those at risk.
func (r Risk) Loses(key string) bool {
	return r.From.Scope.Contains(key) && r.To.Scope.Contains(key) && !r.elsewhere.Contains(key)
}

// Refusal returns the error for a risk whose keys were counted, or could not be.
func (r Risk) Refusal(loss wire.Loss) error {
	if loss.Uncounted {
		return errLoss(r.From, "%s may hold keys that would go to volume %q, and cannot be asked",
			r.From.Site, r.To.Volume)
	}
	return errLoss(r.From, "%s holds %s that would go to volume %q and be lost", r.From.Site, loss, r.To.Volume)
}

// Risks returns the keys that a transition to the wanted storages could lose, and that have no consent yet.
func (l *Layout) Risks(wanted Assignments) (risks []Risk) {
	persistent := without(wanted, func(a Assignment) bool { return !a.Persistent() })
	if len(persistent) == len(wanted) {
		return nil
	}
	wantedByID := wanted.ByID()
	for i := range l.Settled {
		from := &l.Settled[i]
		if !from.Persistent() || !from.narrowsTo(wantedByID[from.ID()]) || l.hasConsent(from.ID(), wanted) {
			continue
		}
		for j := range wanted {
			to := &wanted[j]
			if to.Persistent() || !to.Scope.Overlaps(from.Scope) {
				continue
			}
			if !persistent.Covers(to.Scope) && !persistent.Covers(from.Scope) {
				risks = append(risks, Risk{From: from, To: to, elsewhere: slices.Concat(persistent, wanted[:j])})
			}
		}
	}
	return risks
}

func (l *Layout) hasConsent(id ID, wanted Assignments) bool {
	return l.mayAbandon(id) && (l.GivenUp(id) || slices.Contains(l.Consents, consentTo(id, wanted)))
}

// Keepers returns the settled storages that are persistent and were not given up.
func (l *Layout) Keepers() Assignments {
	return without(l.Settled, func(a Assignment) bool { return !a.Persistent() || l.GivenUp(a.ID()) })
}
