package view

// This file compiles all views together, since each takes its schema from a stream or from another view.

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

var (
	// ErrWaiting is wrapped by the Fault of a view whose input has no schema yet, or does not exist yet.
	ErrWaiting = errors.New("it is waiting")
	// errNoInput is wrapped too in the second case.
	errNoInput = errors.New("there is no such stream or view; see: freshet stream list")
)

// set is some views, compiled against some streams.
type set struct {
	// streams has the stored streams, without those of the views.
	streams map[string]*stream.Stream
	byName  map[string]*View
	// ordered has each view after those that it reads.
	ordered []*View
}

// entries returns the definitions from which the set was compiled.
func (s *set) entries() map[string]entry {
	entries := map[string]entry{}
	for name, v := range s.byName {
		entries[name] = entry{stored: v.stored, record: v.record}
	}
	return entries
}

// setCompiler is the state of one call of compileAll.
type setCompiler struct {
	set
	secrets query.Secrets
	known   map[string]*View
	// drafts has every view with its keys and its input, and names has their names in order.
	drafts map[string]*View
	names  []string
	// all has the stored streams and those of the views that are compiled.
	all map[string]*stream.Stream
	// path has the views whose inputs are being compiled.
	path []string
}

// compileAll compiles some definitions. A view that does not compile gets a Fault. It reuses each view in known whose
// definition and input have not changed.
func compileAll(
	entries map[string]entry, streams map[string]*stream.Stream, secrets query.Secrets, known map[string]*View,
) set {
	c := &setCompiler{
		set:     set{streams: maps.Clone(streams), byName: map[string]*View{}},
		secrets: secrets,
		known:   known,
		drafts:  map[string]*View{},
		names:   slices.Sorted(maps.Keys(entries)),
		all:     map[string]*stream.Stream{},
	}
	maps.Copy(c.all, streams)
	for name, e := range entries {
		c.drafts[name] = newDraft(name, e)
	}
	for _, v := range c.drafts {
		c.findInput(v)
	}
	for _, name := range c.names {
		c.visit(c.drafts[name])
	}
	return c.set
}

// isName reports whether the "from" of a view is a name, and not a key expression.
func isName(from string) bool { return !strings.ContainsAny(from, "/*") }

// findInput sets Input and upstream.
func (c *setCompiler) findInput(v *View) {
	from := v.Definition.From
	var err error
	switch {
	case c.streams[v.Name] != nil:
		err = errors.New("a stream has that name; choose another")
	case !isName(from):
		if v.Input, err = keyexpr.Parse(from); err != nil {
			err = fmt.Errorf("from: %w", err)
		}
	case c.streams[from] != nil:
		v.Input = c.streams[from].Keys
	case c.drafts[from] != nil:
		v.Input = c.drafts[from].Keys
	default:
		err = fmt.Errorf("%w for its input %.80q: %w", ErrWaiting, from, errNoInput)
	}
	if err != nil {
		v.fail(err)
		return
	}
	if approved := v.stored.Approved; approved.String() != "" && !approved.Includes(v.Input) {
		v.fail(fmt.Errorf("the keys of %s have changed since its author's rights were checked; define it again", from))
	}
	for _, name := range c.names {
		if slices.ContainsFunc(c.drafts[name].owned(), v.Input.Intersects) {
			v.upstream = append(v.upstream, name)
		}
	}
}

// visit compiles a view after those that it reads.
func (c *setCompiler) visit(v *View) {
	if at := slices.Index(c.path, v.Name); at >= 0 {
		cycle := strings.Join(append(slices.Clone(c.path[at:]), v.Name), " reads ")
		for _, name := range c.path[at:] {
			c.drafts[name].Fault = fmt.Errorf("it would read its own output (%s); narrow from, or choose other keys",
				cycle)
		}
		return
	}
	if c.byName[v.Name] != nil {
		return
	}
	c.path = append(c.path, v.Name)
	for _, name := range v.upstream {
		c.visit(c.drafts[name])
	}
	c.path = c.path[:len(c.path)-1]

	if v.Fault == nil {
		v.source = c.sourceOf(v)
	}
	if old := c.known[v.Name]; old != nil && v.sameAs(old) {
		v = old
	} else {
		v.compile(c.secrets)
	}
	c.byName[v.Name] = v
	c.ordered = append(c.ordered, v)
	if c.all[v.Name] == nil {
		c.all[v.Name] = v.stream
	}
}

// sourceOf returns the stream whose schema a view's input has, or nil.
func (c *setCompiler) sourceOf(v *View) *stream.Stream {
	if isName(v.Definition.From) {
		return c.all[v.Definition.From]
	}
	return stream.Describing(maps.Values(c.all), v.Input)
}

// sameAs reports whether compiling a draft would give a view that was compiled before.
func (v *View) sameAs(old *View) bool {
	sameRecord := v.record.Value != nil && bytes.Equal(v.record.Value, old.record.Value)
	sameInput := v.source == old.source && v.Input.String() == old.Input.String()
	return v.Fault == nil && old.Fault == nil && sameRecord && sameInput && slices.Equal(v.upstream, old.upstream)
}

// Fed returns some keys, and the keys of every view that they reach. Each view must come after those that it reads.
func Fed(views []*View, keys []keyexpr.Expr) []keyexpr.Expr {
	keys = slices.Clip(keys)
	for _, v := range views {
		if v.Input.String() != "" && slices.ContainsFunc(keys, v.Input.Intersects) {
			keys = append(keys, v.Keys)
		}
	}
	return keys
}
