package stream

// A new column may be an old one under another name. Adding a field for it would then blank the old field in every key
// that is updated. And since a transform hides a field by its name, the values would be stored or delivered in the
// clear. So a stream adds a field only if the input shows it beside each field that is at stake: those that records
// regularly have (infer.Members), and those that the transform of the stream or of a sink hides.

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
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
		inference.WatchHidden(c.hidden(c.Stream))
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
	if hidden := inference.PossiblyExposed(); hidden != "" && hasNewField(next.Output.Plan, s.Output.Plan) {
		transform := "a sink's transform"
		if s.Hides() && !s.Program.Keeps(hidden) {
			transform = "the transform"
		}
		return &RenamedError{Hidden: true, problem: wire.Errorf(wire.Unreadable,
			"%s hides %s, and a new column may be that field under another name, or hold a copy of it. "+
				"If it was renamed, run: freshet stream rename-field %s %[2]s NAME. "+
				"Otherwise add the field to the schema yourself, or set new_columns to ignore",
			transform, hidden, s.Name)}
	}
	renames := slices.DeleteFunc(inference.Renames(), func(rename infer.Rename) bool {
		return rename.OtherEventType || !s.usesField(rename.From)
	})
	if len(renames) == 0 || !hasNewField(next.Plan, s.Plan) {
		return nil
	}
	first := renames[0]
	newName := "NAME"
	if len(renames) == 1 && protoreflect.Name(first.To).IsValid() {
		newName = first.To // with several members at stake, nothing says which has become which
	}
	return &RenamedError{problem: wire.Errorf(wire.Unreadable,
		"line %d: the record lacks %s, which the stream's earlier records had, and has the new member %.80q. "+
			"If it was renamed, run: freshet stream rename-field %s %[2]s %.80[5]s. "+
			"If not, set missing_columns to allow (--missing-columns allow), which stores null for %[2]s",
		first.Line, first.From, first.To, s.Name, newName)}
}

// usesField reports whether a path of the input is a field that has an effect on what the stream stores.
func (s *Stream) usesField(path string) bool {
	top, _, _ := strings.Cut(path, ".")
	return s.Plan.PresentPath(path) != "" && (s.Program == nil || s.Program.Needs(top))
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
