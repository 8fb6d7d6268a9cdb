package stream

// Each view appears among the streams, so that its name stands for its keys, queries are checked against its schema,
// and sinks make their columns from it. Such a stream is not stored and takes no input. Package view derives it anew
// whenever the definitions are read, since its schema follows that of the view's input.

import (
	"context"
	"strings"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Views is what a Registry needs of the hub's views.
type Views interface {
	// Derive adds the streams of the views in a catalog to the stored streams. It replaces none of those.
	Derive(from commitlog.Catalog, byName map[string]*Stream) error
	// CheckChange refuses a new definition of a stream with which a view would stop working, or would lose counts.
	CheckChange(next *Stream) error
	// CheckUnread refuses the removal of a stream that a view needs.
	CheckUnread(name string) error
}

// noViews is the Views of a Registry that has been given none.
type noViews struct{}

func (noViews) Derive(commitlog.Catalog, map[string]*Stream) error { return nil }
func (noViews) CheckChange(*Stream) error                          { return nil }
func (noViews) CheckUnread(string) error                           { return nil }

// SetViews may be called only before the hub starts to serve. The caller must then reload the definitions.
func (r *Registry) SetViews(views Views) { r.views = views }

// ViewRows describes the rows of a view.
type ViewRows struct {
	Template *schema.Template
	// Output has no Plan if the rows have no schema, or if Unknown is set.
	Output transform.Schema
	// Unknown says that the view does not compile at present, so that its sinks have to wait.
	Unknown bool
	// TimeZone is that in which a query's times are read.
	TimeZone string
}

// OfView returns the stream that presents a view.
func OfView(name string, rows ViewRows) *Stream {
	s := &Stream{Output: rows.Output, Template: rows.Template}
	s.Name = name
	s.View = true
	s.Key = rows.Template.Text
	s.Keys = rows.Template.Keys
	s.TimeZone = rows.TimeZone
	s.Inferred = rows.Unknown
	s.Schema = rows.Output.Source
	s.Imports = rows.Output.Imports
	if s.Output.Plan != nil {
		s.Message = s.Output.Plan.Name
	} else {
		s.Output.Plan, _ = emptyPlan(context.Background()) // Its text is fixed, and compiles.
	}
	s.Plan = s.Output.Plan
	return s
}

// ViewPrefix returns the chunks of fixed text with which all definitions of a view must start. Those of a view that has
// only one key end before its last chunk.
func ViewPrefix(keys keyexpr.Expr) string {
	prefix := keys.Prefix()
	if last := strings.LastIndexByte(prefix, '/'); keys.IsKey() && last >= 0 {
		return prefix[:last]
	}
	return prefix
}

// FromInfo compiles a stream or a view as a hub has described it, for a client that has to know its fields.
func FromInfo(ctx context.Context, info wire.StreamInfo) (_ *Stream, err error) {
	if !info.View {
		return Compile(ctx, info.Name, info.Stream)
	}
	rows := ViewRows{
		Template: &schema.Template{Text: info.Key, Keys: info.Keys},
		Output:   transform.Schema{Source: info.Schema, Imports: info.Imports},
		Unknown:  info.Inferred,
		TimeZone: info.TimeZone,
	}
	if info.Schema != "" {
		if rows.Output.Plan, err = schema.Compile(ctx, info.Schema, info.Imports, info.Message); err != nil {
			return nil, err
		}
	}
	return OfView(info.Name, rows), nil
}

// Untyped reports whether the stream presents a view that copies values which have no schema. Its plan has no fields.
func (s *Stream) Untyped() bool { return s.View && s.Schema == "" && !s.Inferred }

// CheckNotView refuses to treat a view as a stream that can be loaded, edited or removed.
func (s *Stream) CheckNotView() error {
	if !s.View {
		return nil
	}
	return wire.Errorf(wire.Conflict,
		"%s is a view, whose rows the hub computes; write to its input instead, or see: freshet view --help", s.Name)
}

// Absent returns the record that a write must expect in order to be sure that no stored stream has a name.
func Absent(name string) commitlog.Record { return definitions.Delete(name) }

// Stored returns the streams that the catalog of partition 0 has, by name, without those of views.
func Stored(from commitlog.Catalog) (map[string]*Stream, error) {
	return new(Environment).readDefinitions(from, nil)
}
