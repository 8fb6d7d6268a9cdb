package stream

// A stream can extend its own schema to fit an input: it gets its first schema, new fields, or wider numbers. Records
// that were typed before still fit afterwards, so the schema epoch stays, and no other upload is disturbed. Extensions
// take no lock. Of two that race, one is stored, and the other starts again from the result.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/backoff"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Evidence is an input that a stream's schema should fit.
type Evidence struct {
	// Reading has the input's options over those of the stream.
	Reading wire.Reading
	// Earlier is EarlierInputs.Columns.
	Earlier []string
	// Members and HiddenBySinks are as in RenameCheck. Registry.Extend sets the latter itself.
	Members       *wire.MemberRun
	HiddenBySinks []string
	// Observe shows the input to an inference. It may be called several times.
	Observe func(*infer.Inference) error
}

// AwaitsSchema reports whether the stream is yet to infer its schema from its first input. Its plan has no fields.
func (s *Stream) AwaitsSchema() bool { return s.Inferred && s.Schema == "" }

// AddsFields reports whether the stream gets a field for each new column of an input with some options, which must
// include the stream's own.
func (s *Stream) AddsFields(reading wire.Reading) bool {
	if reading.IgnoresUnknown() {
		return false
	}
	return reading.NewColumns == wire.NewColumnsAdd || reading.NewColumns == "" && s.Inferred
}

// ReadingFor returns an input's options over those of the stream, with the default of NewColumns spelled out if that
// is to add them.
func (s *Stream) ReadingFor(options wire.Reading) wire.Reading {
	reading := options.Over(s.Reading)
	if s.AddsFields(reading) {
		reading.NewColumns = wire.NewColumnsAdd
	}
	return reading
}

// Revision counts the changes of the schema after which an interrupted upload may go on, although the records that it
// has logged would be typed with other fields.
func (s *Stream) Revision() int { return s.revision }

func emptyPlan(ctx context.Context) (*schema.Plan, error) {
	return schema.Compile(ctx, `syntax = "proto3"; message Record {}`, nil, "")
}

// compileAwaiting compiles a stream that has no schema yet. Its keys are known, but not the fields in them.
func (env Environment) compileAwaiting(ctx context.Context, name string, definition wire.Stream) (*Stream, error) {
	if definition.Message != "" || len(definition.Imports) > 0 {
		return nil, errors.New(`"message" and imports go with a schema`)
	}
	plan, err := emptyPlan(ctx)
	if err != nil {
		return nil, err
	}
	template, err := schema.UnboundTemplate(keyOf(name, definition))
	if err != nil {
		return nil, err
	}
	s := &Stream{StreamInfo: wire.StreamInfo{Name: name, Stream: definition}, Plan: plan, Template: template}
	s.Key = template.Text
	s.Keys = template.Keys
	s.environment = env
	if err := s.compileTransform(ctx); err != nil {
		return nil, err
	}
	return s, errors.Join(s.checkTransformKey(), s.CheckReading(definition.Reading))
}

// Extended returns the stream with a schema that fits more of an input, or s itself if there is none. It stores
// nothing. An error is a fault of the input.
func (s *Stream) Extended(ctx context.Context, evidence Evidence) (*Stream, error) {
	prior := s.Plan
	if s.AwaitsSchema() {
		prior = nil
	}
	inference := infer.New(evidence.Reading, wire.Reading{Columns: evidence.Earlier}, prior)
	inference.NoStrangers = true
	inference.NoNullFields = s.AddsFields(evidence.Reading)
	inference.NoNewFields = prior != nil && !s.AddsFields(evidence.Reading)
	renames := RenameCheck{
		Stream:        s,
		Members:       evidence.Members,
		HiddenBySinks: evidence.HiddenBySinks,
		Reading:       evidence.Reading,
	}
	renames.Watch(inference)
	if err := evidence.Observe(inference); err != nil {
		return nil, wire.AsProblem(err, wire.Unreadable)
	}
	next, err := s.withInferred(context.WithoutCancel(ctx), inference)
	if err != nil {
		return nil, wire.AsProblem(err, wire.Unreadable)
	}
	if err := renames.Check(next, inference); err != nil {
		return nil, err
	}
	return next, nil
}

// withInferred returns the stream with the fields and types that an inference has found, or s if there are no new ones.
func (s *Stream) withInferred(ctx context.Context, inference *infer.Inference) (*Stream, error) {
	definition := s.Stream
	if s.AwaitsSchema() {
		first, err := inference.Result(s.Name)
		if err != nil {
			return nil, err
		}
		definition.Schema = first.Schema
	} else {
		editor := schema.NewEditor(s.Schema, s.Imports)
		changed, err := inference.Extend(editor, s.Inferred)
		if !changed || err != nil {
			return s, err
		}
		if definition.Schema, definition.Imports, err = editor.Result(); err != nil {
			return nil, err
		}
	}
	if err := schema.CheckLimits(definition.Schema, definition.Imports); err != nil {
		return nil, err
	}
	next, err := s.successor(ctx, definition)
	if err == nil && !s.AwaitsSchema() && s.Program != nil {
		err = next.checkOutputExtends(s)
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s cannot take its schema from this input: %w", s.Name, err)
	}
	return next, nil
}

// successor compiles a definition that is to take the place of s, with another schema.
func (s *Stream) successor(ctx context.Context, definition wire.Stream) (*Stream, error) {
	next, err := s.environment.compile(ctx, s.Name, definition)
	if err != nil {
		return nil, err
	}
	next.follow(s)
	next.Declared = s.Declared
	next.declaredSchema = s.declaration()
	next.revision++
	return next, nil
}

// follow gives s the state that a stream keeps from one definition to the next.
func (s *Stream) follow(old *Stream) {
	s.record = old.record
	s.epoch = old.epoch
	s.incarnation = old.incarnation
	s.revision = old.revision
	s.Rewriting = old.Rewriting
}

// Extend is Extended for the present definition of s, and stores the result. It fails with sequencer.ErrChanged if
// records typed by s no longer fit the stream.
func (r *Registry) Extend(ctx context.Context, s *Stream, evidence Evidence) (*Stream, error) {
	pauses := backoff.Backoff{Initial: 5 * time.Millisecond, Max: 200 * time.Millisecond}
	for {
		old := r.find(s.Name)
		if old == nil || old.epoch != s.epoch {
			return nil, sequencer.ErrChanged
		}
		if old.Table != nil || r.Failure(s.Name) != "" {
			return s, nil // such a stream takes no input
		}
		evidence.HiddenBySinks = r.HiddenBySinks(old)
		next, err := old.Extended(ctx, evidence)
		if next == old || err != nil {
			return next, err
		}
		err = r.publish(ctx, next)
		if err == nil {
			r.logger.Info("a stream's schema has changed to fit its input; see: freshet stream schema",
				"stream", s.Name)
			return next, nil
		}
		if !errors.Is(err, sequencer.ErrChanged) || pauses.Wait(ctx) != nil {
			return nil, err
		}
	}
}

// ChangesSince returns a sentence about the fields that the stream has gained or widened since an earlier definition,
// or "" if there are none.
func (s *Stream) ChangesSince(old *Stream) string {
	evolution, _ := s.Plan.Evolve(old.Plan) // an extension is never refused
	if len(evolution.Changes) == 0 {
		return ""
	}
	return fmt.Sprintf("stream %s has %.1000s", s.Name, strings.Join(evolution.Changes, ", "))
}
