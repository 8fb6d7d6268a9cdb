package stream

// This file decides whether a definition fits the records that are already stored.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// evolve compares s with the definition that stored records follow. Its error says why s cannot take the place of
// that definition while there are any records.
func (s *Stream) evolve(old *Stream) (*schema.Evolution, error) {
	if old.Table != nil {
		// A declared stream replaces a captured one. The rows stay as the capture writes them.
		return new(schema.Evolution), nil
	}
	if old.AwaitsSchema() && s.Keys.String() == old.Keys.String() {
		return new(schema.Evolution), nil
	}
	// The old key is spelled with the present names of its fields.
	renamed, err := s.Output.Plan.Template(old.Key)
	if s.Key != old.Key && (err != nil || renamed.Text != s.Key) {
		return nil, fmt.Errorf("its key cannot go from %s to %s while it has records; load them into a new stream",
			old.Key, s.Key)
	}
	if field := s.Template.Respells(old.Template); field != "" {
		return nil, fmt.Errorf("field %q is part of the key, and cannot change its type in this way: "+
			"stored records would have other keys", field)
	}
	return s.Output.Plan.Evolve(old.Output.Plan)
}

// checkKeyOverlap refuses to give s keys that another stream fills with other fields, because its records would
// overwrite the other stream's. Old is the previous definition of s, or nil. Records with generated ids overwrite none.
func checkKeyOverlap(s, old *Stream, others iter.Seq[*Stream]) error {
	if old != nil && old.Key == s.Key {
		return nil
	}
	for other := range others {
		if other.Name == s.Name || !other.Keys.Intersects(s.Keys) {
			continue
		}
		if other.View {
			return fmt.Errorf("only view %s may write some of its keys %s; choose other keys", other.Name, s.Key)
		}
		if s.Template.Keyless || other.Template.Keyless {
			continue
		}
		if other.Table != nil && s.Declared {
			continue
		}
		if other.Table != nil {
			return other.errCaptured("no other stream may write its keys; choose other keys")
		}
		if evolution, err := s.Output.Plan.Evolve(other.Output.Plan); err != nil || len(evolution.Changes) > 0 {
			return fmt.Errorf("its keys %s would overwrite records of stream %s, which has other fields; "+
				"load into that stream (freshet load %[2]s FILE), or choose other keys", s.Key, other.Name)
		}
	}
	return nil
}

// wouldRound reports whether the schema of s would change a number in some stored record.
func (r *Registry) wouldRound(ctx context.Context, s *Stream) (bool, error) {
	converter, err := s.StoredConverter()
	if err != nil {
		return false, err
	}
	err = r.EachRecord(ctx, s, func(rows []change.Change) error {
		for _, row := range rows {
			stored := row.Document()
			typed, fault := converter.FromJSON(nil, stored)
			if fault != nil || !sameNumbers(rawjson.Trim(stored), typed) {
				return schema.ErrMayRound
			}
		}
		return nil
	})
	if errors.Is(err, schema.ErrMayRound) {
		return true, nil
	}
	return false, err
}

// sameNumbers reports whether two JSON values are equal at each place where both have a number.
func sameNumbers(before, after []byte) bool {
	kind := rawjson.KindOf(before)
	if kind != rawjson.KindOf(after) || bytes.Equal(before, after) {
		return true
	}
	switch kind {
	case rawjson.Number:
		_, digits, exponent := rawjson.Digits(before)
		_, nextDigits, nextExponent := rawjson.Digits(after)
		return digits == nextDigits && (digits == "" || exponent == nextExponent)
	case rawjson.Object:
		members := map[string][]byte{}
		for name, value := range rawjson.Members(after) {
			members[string(name)] = value
		}
		for name, value := range rawjson.Members(before) {
			if next := members[string(name)]; next != nil && !sameNumbers(value, next) {
				return false
			}
		}
		return true
	case rawjson.Array:
		elements := slices.Collect(rawjson.Elements(before))
		return slices.EqualFunc(elements, slices.Collect(rawjson.Elements(after)), sameNumbers)
	default:
		return true
	}
}
