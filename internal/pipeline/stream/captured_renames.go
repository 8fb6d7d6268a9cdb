package stream

// A captured table takes any change of its columns at once, so RenameCheck cannot guard it. Its stream records what may
// have been renamed instead, and a sink that hides such a column stops.

import (
	"reflect"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/table"
	"github.com/freshet-hub/freshet/wire"
)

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
