package stream

// A new column may be an old one under another name. Adding a field for it would then blank the old field in every key
// that is updated. And since a transform hides a field by its name, the values would be stored or delivered in the
// clear. So a stream adds a field only if the input shows it beside each field that is at stake: those that records
// regularly have (infer.Members), and those that the transform of the stream or of a sink hides.

import (
	"reflect"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/table"
	"github.com/freshet-hub/freshet/wire"
)

// RenamedError is the error of RenameCheck.Check.
type RenamedError struct {
	// Hidden says that the old field is a hidden one. The error then quotes nothing of the input, so anyone may see it.
	Hidden  bool
	problem *wire.Problem
}

func (e *RenamedError) Error() string { return e.problem.Error() }
func (e *RenamedError) Unwrap() error { return e.problem }

// RenameCheck tells whether one inference would add a field for a renamed column.
type RenameCheck struct {
	// Stream is the stream before the inference. It is nil if the input is to make the stream.
	Stream *Stream
	// Members is EarlierInputs.Members, and HiddenBySinks is the result of Registry.HiddenBySinks.
	Members       *wire.MemberRun
	HiddenBySinks []string
	// Reading has the input's options over those of the stream.
	Reading wire.Reading
}

// HiddenBySinks returns the paths of a stream's records that the transforms of its sinks drop or overwrite.
func (r *Registry) HiddenBySinks(s *Stream) []string { return r.SinksHide(s) }

func (c RenameCheck) isFirstInput() bool { return c.Stream == nil || c.Stream.AwaitsSchema() }

// Watch prepares an inference for Check.
func (c RenameCheck) Watch(inference *infer.Inference) {
	if c.Reading.MissingColumns != "allow" {
		inference.WatchMembers(c.Members)
	}
	if !c.isFirstInput() {
		inference.WatchRenames(c.hidden(c.Stream))
	}
}

// hidden returns the paths of the input's fields that the transform of a stream or of one of its sinks hides.
func (c RenameCheck) hidden(s *Stream) []string {
	if !s.Hides() && len(c.HiddenBySinks) == 0 {
		return nil
	}
	var bySinks []string
	for _, path := range c.HiddenBySinks {
		if present := s.Output.Plan.PresentPath(path); present != "" {
			bySinks = append(bySinks, s.inputPath(present))
		}
	}
	return slices.DeleteFunc(leafPaths(s.Plan, "", nil), func(path string) bool {
		isAround := func(outer string) bool { return isWithin(path, outer) }
		return (!s.Hides() || s.Program.Keeps(path)) && !slices.ContainsFunc(bySinks, isAround)
	})
}

// inputPath undoes the transform's rename of the top-level field in a path of the output.
func (s *Stream) inputPath(path string) string {
	top, _, _ := strings.Cut(path, ".")
	if s.Program == nil || s.Program.Origin(top) == "" {
		return path
	}
	return s.Program.Origin(top) + path[len(top):]
}

func isWithin(path, outer string) bool { return strings.HasPrefix(path+".", outer+".") }

// Check refuses next, whose schema is the result of the inference, if it may have a field for a renamed column.
func (c RenameCheck) Check(next *Stream, inference *infer.Inference) error {
	if c.isFirstInput() {
		return c.checkFirstInput(next, inference)
	}
	s := c.Stream
	if hidden := inference.PossibleRename(); hidden != "" && hasNewField(next.Output.Plan, s.Output.Plan) {
		transform := "a sink's transform"
		if s.Hides() && !s.Program.Keeps(hidden) {
			transform = "the transform"
		}
		return &RenamedError{Hidden: true, problem: wire.Errorf(wire.Unreadable,
			"%s hides %s, and a new column may be that field under another name. "+
				"If it is, run: freshet stream rename-field %s %[2]s NAME. "+
				"Otherwise add the field to the schema yourself, or set new_columns to ignore",
			transform, hidden, s.Name)}
	}
	for _, rename := range inference.Renames() {
		top, _, _ := strings.Cut(rename.From, ".")
		isUsed := s.Plan.PresentPath(rename.From) != "" && (s.Program == nil || s.Program.Needs(top))
		if isUsed && hasNewField(next.Plan, s.Plan) {
			return &RenamedError{problem: wire.Errorf(wire.Unreadable,
				"line %d: the record lacks %s, which the stream's earlier records had, and has the new member %.80q. "+
					"If it was renamed, run: freshet stream rename-field %s %[2]s NAME. "+
					"To store null in its place, set missing_columns to allow (--missing-columns allow)",
				rename.Line, rename.From, rename.To, s.Name)}
		}
	}
	return nil
}

// checkFirstInput is Check for a stream that has no stored value to blank, so that only hidden fields are at stake.
func (c RenameCheck) checkFirstInput(next *Stream, inference *infer.Inference) error {
	if next.AwaitsSchema() {
		return nil
	}
	hidden := c.hidden(next)
	for _, rename := range inference.Renames() {
		from := next.Plan.PresentPath(rename.From)
		prefix, _ := schema.SplitPath(from)
		isPassedOn := func(path string) bool {
			return isWithin(path, next.Plan.PresentPath(prefix+rename.To)) && !slices.Contains(hidden, path)
		}
		if slices.ContainsFunc(hidden, func(path string) bool { return isWithin(path, from) }) &&
			slices.ContainsFunc(leafPaths(next.Plan, "", nil), isPassedOn) {
			return &RenamedError{Hidden: true, problem: wire.Errorf(wire.Unreadable,
				"line %d: a transform hides %s, and from here on the records have a new member in its place. "+
					"If it was renamed, give the new name the same step. "+
					"Otherwise set missing_columns to allow (--missing-columns allow)", rename.Line, from)}
		}
	}
	return nil
}

func hasNewField(plan, old *schema.Plan) bool {
	return slices.ContainsFunc(leafPaths(plan, "", nil), func(path string) bool { return old.PresentPath(path) == "" })
}

// possibleRenames returns the possible renames of a captured table after a new description of it. Nothing says which
// column was renamed, so each column that the description brings may be any of those that it lacks.
func possibleRenames(old, next *wire.CapturedTable, described []table.Column) []wire.PossibleRename {
	var rename wire.PossibleRename
	for _, c := range next.Columns {
		if !hasColumn(old.Columns, c.Name) {
			rename.To = append(rename.To, c.Name)
		}
	}
	for _, c := range old.Columns {
		// In ORM capture, a column that has gone stays in the stream until a resync.
		isListed := func(earlier wire.PossibleRename) bool { return slices.Contains(earlier.From, c.Name) }
		wentEarlier := hasColumn(next.Columns, c.Name) && slices.ContainsFunc(old.Renames, isListed)
		if !hasColumn(described, c.Name) && !wentEarlier {
			rename.From = append(rename.From, c.Name)
		}
	}
	isSame := func(earlier wire.PossibleRename) bool { return reflect.DeepEqual(earlier, rename) }
	if rename.From == nil || rename.To == nil || slices.ContainsFunc(old.Renames, isSame) {
		return old.Renames
	}
	return append(slices.Clip(old.Renames), rename)
}

// NewNames returns the paths that a field of the stored records may have got since it had some path.
func (s *Stream) NewNames(path string) (paths []string) {
	if s.Table == nil {
		if len(s.Former) == 0 || s.Output.Plan.PresentPath(path) == "" {
			return nil
		}
		return []string{s.Output.Plan.PresentPath(path)}
	}
	column, _, _ := strings.Cut(path, ".")
	for _, rename := range s.Table.Renames {
		if slices.Contains(rename.From, column) {
			for _, name := range rename.To {
				paths = append(paths, name+path[len(column):])
			}
		}
	}
	return paths
}

func hasColumn(columns []table.Column, name string) bool {
	return slices.ContainsFunc(columns, func(c table.Column) bool { return c.Name == name })
}
