package stream

// This file renames, retypes and drops a field. Each is an ordinary change of the definition: the schema's text is
// edited, and the old name is added to the former ones. By those the stored records are converted (rewrite.go).

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// newTypes has the types that a field can be given, by the names that users write.
var newTypes = map[string]schema.Kind{
	"string":    schema.String,
	"int64":     schema.Int64,
	"decimal":   schema.Decimal,
	"double":    schema.Double,
	"timestamp": schema.Timestamp,
	"json":      schema.Value,
}

// EditField changes one field of a stream, unless allowed refuses, and waits until the stored records are rewritten.
// The rewrite goes on if ctx ends.
func (r *Registry) EditField(
	ctx context.Context, name string, edit wire.FieldEdit, allowed func(*Stream) error,
) (wire.FieldEdited, error) {
	unlock, err := r.lockForChange(ctx, name)
	if err != nil {
		return wire.FieldEdited{}, err
	}
	result, err := r.editField(ctx, name, edit, allowed)
	for errors.Is(err, sequencer.ErrChanged) && ctx.Err() == nil {
		// An input has extended the schema meanwhile.
		result, err = r.editField(ctx, name, edit, allowed)
	}
	unlock()
	if err != nil {
		return result, err
	}
	return result, r.waitRewritten(ctx, name)
}

func (r *Registry) editField(
	ctx context.Context, name string, edit wire.FieldEdit, allowed func(*Stream) error,
) (result wire.FieldEdited, err error) {
	old, err := r.Get(name)
	if err != nil {
		return result, err
	}
	if err := allowed(old); err != nil {
		return result, err
	}
	if err := old.CheckNotView(); err != nil {
		return result, err
	}
	if old.Table != nil {
		return result, old.errCaptured("its fields cannot be edited; change the table instead")
	}
	for _, other := range r.List() {
		if other.Name != name && other.Keys.Intersects(old.Keys) {
			return result, wire.Errorf(wire.Conflict, "stream %s shares keys with another stream, "+
				"whose records would be rewritten too; remove that one first, see: freshet stream list", name)
		}
	}
	s, err := old.edited(context.WithoutCancel(ctx), edit)
	if err != nil {
		return result, wire.Errorf(wire.Invalid, "stream %s: %v", name, err)
	}
	if err := r.views.CheckChange(s); err != nil {
		return result, err
	}
	if result, err = r.countRewrites(ctx, s, old); err != nil || edit.DryRun {
		return result, err
	}
	if old.Declared && !s.sameTransform(old) {
		result.Notes = append(result.Notes, "the stream's transform has got a step that drops the field; "+
			"edit the configuration file to match, or the field returns at the next start")
	} else if old.Declared && !old.Inferred {
		result.Notes = append(result.Notes, "the hub keeps this change until the stream's .proto file is edited; "+
			"before that, bring the file up to date from: freshet stream schema "+name)
	}
	return result, r.replace(ctx, s, old)
}

// countRewrites counts the records that s would rewrite. It refuses s if a record that fits old would not fit.
func (r *Registry) countRewrites(ctx context.Context, s, old *Stream) (result wire.FieldEdited, err error) {
	after, err := s.StoredConverter()
	if err != nil {
		return result, err
	}
	before, err := old.StoredConverter()
	if err != nil {
		return result, err
	}
	evolution, incompatible := s.evolve(old)
	foreign := 0
	err = r.EachRecord(ctx, s, func(rows []change.Change) error {
		if incompatible != nil && !errors.Is(incompatible, schema.ErrMayRound) && len(rows) > 0 {
			return wire.Errorf(wire.Conflict, "stream %s: %v", s.Name, incompatible)
		}
		for _, row := range rows {
			typed, fault := after.FromJSON(nil, row.Document())
			if fault == nil {
				if evolution.Rewrite && !bytes.Equal(typed, row.Value) {
					result.Records++
				}
				continue
			}
			if _, unfit := before.FromJSON(nil, row.Document()); unfit == nil {
				return wire.Errorf(wire.Conflict, "stream %s: the record %s would not fit: %v", s.Name, row.Key, fault)
			}
			foreign++
		}
		return nil
	})
	if foreign > 0 {
		result.Notes = append(result.Notes,
			fmt.Sprintf("values that do not fit the schema stay as they are; the stream's keys have %d", foreign))
	}
	return result, err
}

// edited returns the stream with an edit applied.
func (s *Stream) edited(ctx context.Context, edit wire.FieldEdit) (*Stream, error) {
	if s.AwaitsSchema() {
		return nil, errors.New("it has no fields before its first input")
	}
	renames := edit.RenameTo != ""
	retypes := edit.Type != ""
	if renames && retypes || edit.Drop == (renames || retypes) {
		return nil, errors.New(`give exactly one of "rename_to", "type" and "drop"`)
	}
	if edit.Drop && s.Output.Plan != s.Plan {
		return s.withoutOutput(ctx, edit.Field)
	}
	f, err := s.Plan.Lookup(edit.Field)
	if err != nil {
		return nil, err
	}
	path := s.Plan.PresentPath(edit.Field)
	definition := s.Stream
	editor := schema.NewEditor(s.Schema, s.Imports)
	switch {
	case edit.Drop:
		err = s.checkDrop(path)
		editor.Remove(f)
		definition.Former = s.withFormer(path, f, "")
	case renames:
		err = s.rename(editor, path, f, edit.RenameTo)
		definition.Former = s.withFormer(path, f, edit.RenameTo)
	case f.MapKey != nil:
		err = fmt.Errorf("field %q is a map, whose type only an edit of the .proto can change", path)
	default:
		err = schema.OneOf("type", edit.Type, slices.Sorted(maps.Keys(newTypes))...)
		editor.Retype(f, newTypes[edit.Type])
	}
	if err != nil {
		return nil, err
	}
	if definition.Schema, definition.Imports, err = editor.Result(); err != nil {
		return nil, err
	}
	next, err := s.successor(ctx, definition)
	if err != nil || !renames {
		return next, err
	}
	prefix, _ := schema.SplitPath(path)
	return next.followRename(ctx, s, path, prefix+edit.RenameTo)
}

// withoutOutput drops a field of a transform's output by one more step. The input keeps its fields, since the other
// steps may read them.
func (s *Stream) withoutOutput(ctx context.Context, field string) (*Stream, error) {
	f, err := s.Output.Plan.Lookup(field)
	if err != nil {
		return nil, err
	}
	definition := s.Stream
	definition.Transform = append(slices.Clip(s.Transform), wire.Step{Drop: []string{field}})
	// The steps and the input may still use the field's former names, so their entries stay beside the new ones.
	definition.Former = slices.Clone(s.Former)
	for _, entry := range s.withFormer(s.Output.Plan.PresentPath(field), f, "") {
		if !slices.Contains(s.Former, entry) {
			definition.Former = append(definition.Former, entry)
		}
	}
	return s.successor(ctx, definition)
}

func (s *Stream) checkDrop(path string) error {
	if strings.Contains(s.Key, "{"+path+"}") || strings.Contains(s.Key, "{"+path+".") {
		return fmt.Errorf("field %q is part of the key %s, so it cannot be dropped", path, s.Key)
	}
	if prefix, _ := schema.SplitPath(path); len(s.Plan.MessageAt(prefix).Fields) == 1 {
		return fmt.Errorf("field %q is the only one of its message, so it cannot be dropped", path)
	}
	return nil
}

// rename renames a field. If the message has a field of the new name already, as it does once an input with that name
// has extended it, the two are merged.
func (s *Stream) rename(editor *schema.Editor, path string, f *schema.Field, name string) error {
	if !protoreflect.Name(name).IsValid() {
		return fmt.Errorf(`%.80q cannot name a field; use letters, digits and "_", and no path. `+
			`A header matches whatever its case and punctuation, so "Zip Code" fills zip_code`, name)
	}
	prefix, _ := schema.SplitPath(path)
	message := s.Plan.MessageAt(prefix)
	other := message.Field(name)
	switch {
	case name == f.Name:
		return fmt.Errorf("field %q has that name already", path)
	case other == f || other == nil && !message.Dropped(name):
		editor.Rename(f, name)
	case other == nil || other.Name != name:
		return fmt.Errorf("input with the name %q is meant for another field, present or dropped; choose another name",
			name)
	case other.Kind != f.Kind || other.List != f.List:
		return fmt.Errorf("there is a field %q of another type, so %q cannot be merged into it; "+
			"see: freshet stream retype-field --help", name, path)
	default:
		editor.Remove(f)
		return s.checkMerge(path, prefix+name)
	}
	return nil
}

// withFormer returns the stream's former names after a field has got a new name, or none.
func (s *Stream) withFormer(path string, f *schema.Field, now string) []wire.FormerField {
	former := slices.Clone(s.Former)
	prefix, _ := schema.SplitPath(path)
	for i, entry := range former {
		if own, _ := schema.SplitPath(entry.Field); own == prefix && entry.Now == f.Name {
			former[i].Now = now
		}
		if inner, inside := strings.CutPrefix(entry.Field, path+"."); inside && now != "" {
			former[i].Field = prefix + now + "." + inner
		}
	}
	entry := wire.FormerField{Field: path, Now: now}
	if schema.Fold(f.JSONName) != schema.Fold(f.Name) || !schema.SignsAgree(f.JSONName, f.Name) {
		entry.Header = f.JSONName
	}
	return append(former, entry)
}
