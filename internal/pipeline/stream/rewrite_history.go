package stream

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// rewriteHistory converts the old versions of a stream's records, as rewrite does the present ones. It runs on the
// partition's owner.
func (r *Registry) rewriteHistory(ctx context.Context, p *engine.Partition, epoch Epoch) (none struct{}, _ error) {
	s := r.find(epoch.Stream)
	if s == nil || s.Epoch() != epoch {
		return none, sequencer.ErrChanged
	}
	converter, err := s.StoredConverter()
	if err != nil {
		return none, err
	}
	return none, p.Storages.RewriteHistory(ctx, s.Keys, func(put *change.Change) []byte {
		return s.upgrade(converter, put.Document())
	})
}

// upgrade brings a value that was logged under an earlier schema to this one. It returns nil if nothing had to change.
func (s *Stream) upgrade(converter *schema.Converter, value []byte) []byte {
	typed, fault := converter.FromJSON(nil, value)
	if fault != nil {
		return withoutFormerNames(value, "", s.Former)
	}
	if bytes.Equal(typed, value) {
		return nil
	}
	return typed
}

// NewRenamer returns a function, for one goroutine, that brings a logged value to this schema if it may have a field
// under a former name. The function returns nil for any other value, and is quick about that.
func (s *Stream) NewRenamer() func(value []byte) []byte {
	converter, _ := s.StoredConverter() // Its one option, the time zone, was checked when the stream was compiled.
	var names [][]byte
	for _, entry := range s.Former {
		_, name := schema.SplitPath(entry.Field)
		names = append(names, rawjson.AppendQuoted(nil, name))
	}
	return func(value []byte) []byte {
		if !slices.ContainsFunc(names, func(name []byte) bool { return bytes.Contains(value, name) }) {
			return nil
		}
		return s.upgrade(converter, value)
	}
}

// withoutFormerNames renames and drops the members of a value that does not fit its stream's schema. A change of the
// schema is checked against the present records only, so an old version may not fit, and yet have a dropped field. The
// prefix is the value's path, as wire.FormerField has it. The result is nil if nothing had to change.
func withoutFormerNames(value jsontext.Value, prefix string, former []wire.FormerField) jsontext.Value {
	var list []jsontext.Value
	var members map[string]jsontext.Value
	var edited any
	changed := false
	switch {
	case value.Kind() == '[' && json.Unmarshal(value, &list, rawjson.Lenient) == nil:
		edited = list
		for i, element := range list {
			if next := withoutFormerNames(element, prefix, former); next != nil {
				list[i] = next
				changed = true
			}
		}
	case value.Kind() == '{' && json.Unmarshal(value, &members, rawjson.Lenient) == nil:
		edited = members
		changed = editMembers(members, prefix, former)
	}
	if !changed {
		return nil
	}
	text, _ := json.Marshal(edited, rawjson.Lenient, json.Deterministic(true)) // It was decoded just now.
	return text
}

// editMembers is withoutFormerNames for the members of an object. It reports whether it changed any.
func editMembers(members map[string]jsontext.Value, prefix string, former []wire.FormerField) (changed bool) {
	for _, entry := range former {
		own, name := schema.SplitPath(entry.Field)
		if own != prefix || members[name] == nil {
			continue
		}
		if entry.Now != "" && members[entry.Now] == nil {
			members[entry.Now] = members[name]
		}
		delete(members, name)
		changed = true
	}
	for name, member := range members {
		path := prefix + name + "."
		inside := func(entry wire.FormerField) bool { return strings.HasPrefix(entry.Field, path) }
		if !slices.ContainsFunc(former, inside) {
			continue
		}
		if next := withoutFormerNames(member, path, former); next != nil {
			members[name] = next
			changed = true
		}
	}
	return changed
}
