package hub

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/hub/admission"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/store"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// Level lists the names on one level of the key tree. It considers only the keys that the caller may read.
func (h *Hub) Level(
	ctx context.Context, c *auth.Caller, options wire.LevelOptions, lease *admission.Lease,
) (wire.Level, error) {
	level, err := parseLevel(options)
	if err != nil {
		return wire.Level{}, err
	}
	if !c.MayAll(auth.Read, keyexpr.Everything()) {
		readable := slices.Concat(c.Rights.Admin, c.Rights.Read)
		level.Keys = slices.DeleteFunc(readable, func(keys keyexpr.Expr) bool { return !level.Meets(keys) })
		if len(level.Keys) == 0 {
			return wire.Level{}, c.Lacks(auth.Read, level.Prefix+"**")
		}
	}
	if err := lease.Grow(ctx, 2*level.Limit*keyexpr.MaxLength*min(8, h.partitions.Partitions)); err != nil {
		return wire.Level{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, h.queryTimeout)
	defer cancel()
	names, err := h.partitions.Names(ctx, level)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return wire.Level{}, wire.Errorf(wire.DeadlineExceeded,
			"the listing ran past the hub's query_timeout of %v; start lower in the tree", h.queryTimeout)
	}
	if err != nil {
		return wire.Level{}, err
	}
	if err := c.Revoked(); err != nil {
		return wire.Level{}, err
	}
	if last := level.Limit - 1; len(names) > last {
		return wire.Level{Names: names[:last], Next: names[last]}, nil
	}
	return wire.Level{Names: names}, nil
}

// parseLevel checks the options of a listing. The result asks for one name more than the page holds, because that
// name is the start of the next page.
func parseLevel(options wire.LevelOptions) (level store.Level, err error) {
	level = store.Level{From: options.From, Limit: cmp.Or(options.Limit, wire.DefaultLevelNames) + 1}
	switch {
	case options.Limit < 0 || options.Limit > wire.MaxLevelNames:
		return level, wire.Errorf(wire.LimitExceeded,
			"a page may have from 1 to %d names; follow next for more", wire.MaxLevelNames)
	case len(options.From) > keyexpr.MaxLength || strings.ContainsFunc(options.From, unicode.IsControl):
		return level, wire.Errorf(wire.Invalid, "from may have %d bytes, and no control characters", keyexpr.MaxLength)
	case options.Under == "":
		return level, nil
	}
	level.Prefix = options.Under + "/"
	return level, Invalid(keyexpr.ValidateKey(options.Under))
}

// Preview shows how a stream would parse the first records of a sample. It writes no key, and reads only those of
// its lookups. Compiling a schema is expensive, so the caller must have the write right on some key.
func (h *Hub) Preview(
	ctx context.Context, c *auth.Caller, sample *wire.Sample, lease *admission.Lease,
) (wire.Preview, error) {
	if len(c.Rights.Admin)+len(c.Rights.Write) == 0 {
		return wire.Preview{}, c.Lacks(auth.Write, "any key")
	}
	memory := 8*len(sample.Data) + 2*uploadMemory(-1, upload.Input{Encoding: sample.Encoding})
	if err := lease.Grow(ctx, memory); err != nil {
		return wire.Preview{}, err
	}
	s, err := h.compile(ctx, c, sample.Name, sample.Stream)
	if err != nil {
		return wire.Preview{}, err
	}
	// Only a caller who could load such a stream learns which sinks follow its keys.
	var destinations upload.Destinations
	if c.MayAll(auth.Write, s.Keys) || c.MayAll(auth.Admin, s.Keys) {
		destinations = h.Sinks.Load().Destinations
		if _, err := destinations(sample.To, s.Keys); err != nil {
			return wire.Preview{}, err
		}
	}
	return upload.Preview(ctx, s, sample, h.partitions, destinations)
}
