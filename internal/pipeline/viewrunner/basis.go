package viewrunner

// A build is irreplaceable once it has rows that a backfill might not read again: those on the volume "none", and those
// that the view keeps when they expire. Any other build is simply replaced when its view's fingerprint changes.
// An irreplaceable one is replaced only for a new definition, which package view stores only with its author's consent.
// It goes on if numbers have been widened. After any other change the view stops, with its rows and its state intact.

import (
	"maps"
	"time"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/wire"
)

// Basis is all that decides a view's rows, besides the values of its input. The JSON names are stored.
type Basis struct {
	// Definition names the version of the definition.
	Definition string `json:"definition"`
	// Environment is a hash of the rest, such as the input's keys and the secrets, but not of Kinds.
	Environment string `json:"environment"`
	// Kinds has the kind of each field that an aggregate reads. For a copy it has that of each column, of each field
	// that an expression reads (as "input:PATH"), and of each field of the key (as "key:PATH").
	Kinds map[string]expr.Kind `json:"kinds,omitempty"`
}

// Continues reports whether the state of a build on an earlier basis is valid on b.
func (b Basis) Continues(earlier Basis) bool {
	sameOrWider := func(kind, was expr.Kind) bool {
		return kind == was || holdsFractions(kind) && (was == expr.Int || holdsFractions(was))
	}
	return b.Definition == earlier.Definition && b.Environment == earlier.Environment &&
		maps.EqualFunc(b.Kinds, earlier.Kinds, sameOrWider)
}

func holdsFractions(kind expr.Kind) bool { return kind == expr.Decimal || kind == expr.Double }

// Irreplaceable returns the basis of a view's build if a catalog has an irreplaceable one, and otherwise nil.
func Irreplaceable(from commitlog.Catalog, name string) (*Basis, error) {
	stored, err := outputStates.Get(from, name, time.Time{})
	if stored == nil || !stored.Irreplaceable {
		return nil, err
	}
	return &stored.Basis, err
}

// Irreplaceable is the function of that name, on the partition of the view's keys.
func (s *Service) Irreplaceable(name string) (*Basis, error) {
	v, err := s.find(name)
	if err != nil {
		return nil, nil //nolint:nilerr // A view that does not exist has no build.
	}
	return Irreplaceable(s.router.Mirror(s.outputOf(v)), name)
}

// serves reports whether a stored build goes on for a view. It fails if the build can neither go on nor be replaced.
func (s *outputState) serves(v *View) (bool, error) {
	switch {
	case s == nil:
		return false, nil
	case s.Fingerprint == v.Fingerprint:
		return true, nil
	case s.NeedsLog && v.Basis.Continues(s.Basis):
		// A build that is not yet irreplaceable may be behind the log, which a new one would not read.
		return true, nil
	case !s.Irreplaceable || s.Basis.Definition != v.Basis.Definition:
		return false, nil
	}
	return false, wire.Errorf(wire.Conflict, "its input's keys, types or time zone, or a secret that it uses, have "+
		"changed, and a rebuild would lose what it has of rows that are not stored; undo that change, or %s",
		HowToAbandon(v.Name))
}

// HowToAbandon returns the end of an error's text, which says how to give up what a view's keys hold.
func HowToAbandon(name string) string {
	return "export what you need, and then define the view with --abandon (in the API, abandon=true; " +
		"for the configuration file, start the hub once with --abandon-view " + name + ")"
}
