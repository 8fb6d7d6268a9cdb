package sinkrunner

// A sink's transform hides a field by its name, so it must not pass the field on under another one. A stream that takes
// uploads adds no field that may be a hidden one (stream.RenameCheck), and steps that are compiled with a stream follow
// its rename-field. That leaves two cases in which the sink has to stop: a captured table, which takes any change at
// once, and steps that are compiled without a stream.

import (
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/internal/pipeline/stream"
)

// Hidden returns the paths that the sinks of a stream's keys drop or overwrite, while they pass new fields on.
func (d Directory) Hidden(s *stream.Stream) (paths []string) {
	for _, e := range d {
		if e.untyped != nil && e.Keys().Intersects(s.Keys) {
			paths = append(paths, e.untyped.HiddenByName()...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}

// checkRenames refuses steps that may pass on a hidden field under a new name. From is the sink's stream, or nil.
func (e *Entry) checkRenames(from *stream.Stream) error {
	if e.untyped == nil {
		return nil
	}
	streams := []*stream.Stream{from}
	if from == nil {
		streams = e.options.Streams.List()
	}
	hidden := e.untyped.HiddenByName()
	for _, s := range streams {
		if !s.Keys.Intersects(e.Keys()) || from != nil && from.Table == nil {
			continue
		}
		for _, path := range hidden {
			names := s.NewNames(path)
			if at := slices.IndexFunc(names, e.untyped.Keeps); at >= 0 {
				return fmt.Errorf("its transform hides %s, which stream %s may have renamed to %s; "+
					"give that field the same step, or list the fields to deliver in a keep step",
					path, s.Name, names[at])
			}
		}
	}
	return nil
}

// mayLeak reports whether checkRenames has come to refuse the session's steps.
func (s *session) mayLeak() bool {
	select {
	case <-s.streamsChanged:
		s.streamsChanged = s.entry.options.Streams.Changed()
		return s.entry.checkRenames(s.stream) != nil
	default:
		return false
	}
}
