package sinkrunner

// This file has what is particular to the sinks of views. Such a sink follows all keys under the view's prefix, so that
// it goes on when the view gets another key template, and leaves out those that are not the view's.

import (
	"fmt"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/keyexpr"
)

// view returns the stream of the view that the sink names, or nil.
func (e *Entry) view() *stream.Stream {
	if e.definition.Stream == "" {
		return nil
	}
	if from, err := e.options.Streams.Get(e.definition.Stream); err == nil && from.View {
		return from
	}
	return nil
}

// checkView holds the sink back while its view has no known schema, since the target would lose its columns.
func (s *session) checkView() error {
	if s.view != nil && s.view.AwaitsSchema() {
		return fmt.Errorf("it is waiting for view %s; see: freshet view show %[1]s", s.view.Name)
	}
	return nil
}

// isOutsideView reports whether the sink names a view, and a change neither concerns its keys nor deletes a row that
// it had under an earlier definition.
func (s *session) isOutsideView(c *change.Change) bool {
	if s.view == nil || s.view.Keys.Matches(c.Key) {
		return false
	}
	hadKey := func(keys keyexpr.Expr) bool { return keys.Matches(c.Key) }
	return c.Op != change.Delete || !slices.ContainsFunc(s.view.EarlierKeys, hadKey)
}
