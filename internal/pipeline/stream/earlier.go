package stream

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// These tables have a record for each stream, in its anchor partition.
const (
	earlierInputs = catalog.Table[EarlierInputs](catalog.EarlierInputs)
	// replacements has the version at which the stream's records were last replaced by an input.
	replacements = catalog.Table[change.Version](catalog.Replacements)
)

// EarlierInputs is what a stream remembers of the inputs that it has loaded, so that an upload can notice when the
// next one differs (schema drift). Of a broker's messages, only Members is remembered.
type EarlierInputs struct {
	// Incarnation is that of the stream. Another stream of the same name starts with no earlier inputs.
	Incarnation change.Version `json:"born"`
	// Fields has the paths of the fields that the last table had columns for.
	Fields []string `json:"fields,omitempty"`
	// Members counts the members of the latest records; see infer.Members.
	Members *wire.MemberRun `json:"member_runs,omitempty"`
	// Columns has the decimal marks and date orders that inputs were read with, in the form of wire.Reading.Columns.
	Columns []string `json:"columns,omitempty"`
	// Mixed lists the fields that have been read in both ways. Earlier inputs are no evidence about those.
	Mixed []string `json:"mixed,omitempty"`
}

// ReadEarlierInputs reads what a stream remembers from the catalog of its anchor partition.
func ReadEarlierInputs(anchor commitlog.Catalog, s *Stream) (EarlierInputs, error) {
	stored, err := earlierInputs.Get(anchor, s.Name, time.Time{})
	if stored == nil || stored.Incarnation != s.incarnation {
		return EarlierInputs{Incarnation: s.incarnation}, err
	}
	if len(s.Former) > 0 {
		stored.followRenames(s.Plan)
	}
	if s.Program != nil {
		// An input may lack a field of which the transform makes no use.
		isUnused := func(path string) bool {
			top, _, _ := strings.Cut(path, ".")
			return !s.Program.Needs(top)
		}
		stored.Fields = slices.DeleteFunc(stored.Fields, isUnused)
	}
	return *stored, nil
}

// followRenames gives the fields their present names, and forgets those that were dropped.
func (e *EarlierInputs) followRenames(plan *schema.Plan) {
	present := func(paths []string) (kept []string) {
		for _, path := range paths {
			if now := plan.PresentPath(path); now != "" {
				kept = append(kept, now)
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(kept)))
	}
	e.Fields = present(e.Fields)
	e.Mixed = present(e.Mixed)
	columns := e.Columns
	e.Columns = nil
	for _, entry := range columns {
		field, reading := wire.SplitColumn(entry)
		if now := plan.PresentPath(field); now != "" {
			e.Learn([]string{now + "=" + reading})
		}
	}
}

// Earlier returns what a stream compares its next input with.
func (r *Registry) Earlier(ctx context.Context, s *Stream) (wire.Earlier, error) {
	anchor, err := r.partitions.Catalog(ctx, r.anchor(s))
	if err != nil {
		return wire.Earlier{}, err
	}
	earlier, err := ReadEarlierInputs(anchor, s)
	return wire.Earlier{
		Fields:        earlier.Fields,
		Members:       earlier.Members,
		HiddenBySinks: r.HiddenBySinks(s),
		Columns:       earlier.Columns,
	}, err
}

// EarlierInputsOf is the reverse of Registry.Earlier, for checking an input outside the hub.
func EarlierInputsOf(e wire.Earlier) EarlierInputs {
	return EarlierInputs{Fields: e.Fields, Members: e.Members, Columns: e.Columns}
}

// Record returns the catalog record that stores e for a stream.
func (e *EarlierInputs) Record(s *Stream) commitlog.Record { return earlierInputs.Put(s.Name, *e) }

// Learn adds the decimal marks and date orders of one more input. It does not write into the slices that e has, so
// a copy of e keeps its value.
func (e *EarlierInputs) Learn(columns []string) {
	known := e.Readings()
	for _, entry := range columns {
		field, reading := wire.SplitColumn(entry)
		if known[field] == reading || slices.Contains(e.Mixed, field) {
			continue
		}
		if known[field] == "" {
			known[field] = reading
			e.Columns = append(slices.Clip(e.Columns), entry)
			continue
		}
		contradicted := field + "=" + known[field]
		e.Mixed = append(slices.Clip(e.Mixed), field)
		e.Columns = slices.DeleteFunc(slices.Clone(e.Columns), func(entry string) bool { return entry == contradicted })
	}
}

// Readings returns the decimal mark or date order of each field that has one.
func (e *EarlierInputs) Readings() map[string]string {
	readings := make(map[string]string, len(e.Columns))
	for _, entry := range e.Columns {
		field, reading := wire.SplitColumn(entry)
		readings[field] = reading
	}
	return readings
}

// MayHaveCommas reports whether an earlier input may have had decimal commas.
func (e *EarlierInputs) MayHaveCommas() bool {
	isComma := func(entry string) bool { return strings.HasSuffix(entry, "=comma") }
	return len(e.Mixed) > 0 || slices.ContainsFunc(e.Columns, isComma)
}

// ReadReplaced returns the version at which a stream's records were last replaced, or zero if they never were.
func ReadReplaced(anchor commitlog.Catalog, s *Stream) (change.Version, error) {
	replaced, err := replacements.Get(anchor, s.Name, time.Time{})
	if replaced == nil {
		return change.Version{}, err
	}
	return *replaced, nil
}

// ReplacedRecord returns the catalog record which says that a stream's records were replaced at a version.
func ReplacedRecord(s *Stream, at change.Version) commitlog.Record {
	return replacements.Put(s.Name, at)
}
