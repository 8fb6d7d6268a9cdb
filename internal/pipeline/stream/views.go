package stream

// Each view appears among the streams, so that its name stands for its keys, queries are checked against its schema,
// and sinks make their columns from it. Such a stream is not stored and takes no input. Package view derives it anew
// whenever the definitions are read, since its schema follows that of the view's input.

import (
	"context"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/wire"
)

// Deriver adds the streams of the views in a catalog to the stored streams. It must replace none of those.
type Deriver func(from commitlog.Catalog, byName map[string]*Stream) error

// DeriveWith makes derive a part of every later reading of the definitions. It may be called only before the hub
// starts to serve, and the caller must then reload the definitions.
func (r *Registry) DeriveWith(derive Deriver) { r.derive = derive }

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
func OfView(ctx context.Context, name string, rows ViewRows) (_ *Stream, err error) {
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
		s.Output.Plan, err = emptyPlan(ctx)
	}
	s.Plan = s.Output.Plan
	return s, err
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
