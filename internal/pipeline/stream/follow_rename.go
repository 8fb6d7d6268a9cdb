package stream

// This file carries the rename of a field over to the other parts of a definition that name it.

import (
	"context"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/wire"
)

// followRename returns s, which is old after the field at one path has been renamed to another, with the new name in
// its steps, its reading options and the field numbers of its output.
func (s *Stream) followRename(ctx context.Context, old *Stream, from, to string) (*Stream, error) {
	definition := s.Stream
	// The steps and the options of a declared stream are those of the configuration file, and work as they are.
	if !old.Declared {
		definition.Columns = slices.Clone(s.Columns)
		for i, entry := range s.Columns {
			if field, reading := wire.SplitColumn(entry); isWithin(field, from) {
				definition.Columns[i] = to + field[len(from):] + "=" + reading
			}
		}
		if s.Program != nil {
			definition.Transform = s.Program.WithPresentNames(s.Transform)
		}
	}
	hasField := func(s *Stream, path string) bool {
		_, err := s.Output.Plan.Lookup(path)
		return err == nil
	}
	if old.Derived != nil && hasField(old, from) && !hasField(s, from) && !hasField(old, to) {
		definition.Derived = new(*old.Derived)
		definition.Derived.Numbers = renamedNumbers(old.Derived.Numbers, from, to)
	}
	return old.successor(ctx, definition)
}

// renamedNumbers returns wire.Derived.Numbers after a rename. A number that the new name has had before stays reserved,
// under the old name.
func renamedNumbers(numbers map[string]int, from, to string) map[string]int {
	renamed := make(map[string]int, len(numbers))
	for key, number := range numbers {
		switch path, _, _ := strings.Cut(key, " "); {
		case isWithin(path, from):
			key = to + key[len(from):]
		case isWithin(path, to):
			key = from + key[len(to):]
		}
		renamed[key] = number
	}
	return renamed
}
