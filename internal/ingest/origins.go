package ingest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/internal/catalog"
)

const (
	// origins are named by their source and the print of a content that it has taken. An
	// object keeps those of its last keptPrints contents, so one that is rewritten all
	// day adds none.
	origins    = catalog.Table[origin](catalog.Contents)
	keptPrints = 2
	// maxStarts is how many contents with an object's head are tried as its start.
	maxStarts = 1000
)

// origin is the object that had a content last.
type origin struct {
	Name       string    `json:"name"`
	Generation string    `json:"generation"`
	Written    time.Time `json:"written"`
	Taken      time.Time `json:"taken"`
	Encoding   string    `json:"encoding,omitzero"`
	// Held and Cursor are as in the object's own record.
	Held   string `json:"held,omitzero"`
	Cursor string `json:"cursor,omitzero"`
}

func (o *origin) cursor() string { return cmp.Or(o.Cursor, o.Name) }

// match is a known content that an object is, or starts with.
type match struct {
	*origin
	print string
	whole bool
}

func (v *visit) origin(fingerprint string) (*origin, error) {
	return origins.Get(v.Partitions.Mirror(v.partition), v.name+"/"+fingerprint, v.Partitions.Clock.Now())
}

// recognise returns the longest match, or nil. It looks for starts only where an object
// that has grown adds just its new records. It reads past the head only if that is known.
func (v *visit) recognise(ctx context.Context) (best *match, err error) {
	c, fault, err := v.open(ctx)
	if fault != nil || err != nil {
		return nil, err
	}
	try := func(fingerprint string, whole bool) {
		found, failure := v.origin(fingerprint)
		if err = cmp.Or(err, failure); found != nil {
			best = &match{found, fingerprint, whole}
		}
	}
	if v.grows() {
		end := 0
		for line := range bytes.Lines(c.head) {
			end += len(line)
			try(shortPrint(c.head[:end]), false)
		}
	}
	var sizes []int64
	if c.family() == shortFamily {
		try(shortPrint(c.head), true)
	} else if err == nil {
		sizes, err = v.sizes(c.family())
	}
	if len(sizes) == 0 || err != nil {
		v.unread = c
		return best, err
	}
	defer c.close()
	for i := 0; i < len(sizes) && v.grows(); i++ {
		if _, short := io.CopyN(io.Discard, c, sizes[i]-c.size); short != nil {
			break
		}
		try(c.print(), false)
	}
	fingerprint, failure := c.finish()
	if fingerprint != "" {
		try(fingerprint, true)
	}
	return best, cmp.Or(err, failure)
}

// sizes returns those of a family's contents, in order.
func (v *visit) sizes(family string) (sizes []int64, err error) {
	prefix := v.name + "/" + family + "/"
	err = origins.Scan(v.Partitions.Mirror(v.partition), origins.Span(prefix), func(name string, _ *origin) bool {
		size, _ := strconv.ParseInt(name[len(prefix):][:16], 16, 64) // printOf wrote it
		sizes = append(sizes, size)
		return v.grows() && len(sizes) < maxStarts
	})
	return slices.Compact(sizes), err
}

// trace finds out whether the object was taken under another name, and reports whether
// that leaves nothing to load. One that has kept the time of a twin that is gone has
// surely been moved, and sentAgain says which are surely not. For those between,
// loading is what cannot be undone, so they are held.
func (v *visit) trace(ctx context.Context) (done bool, err error) {
	m, err := v.recognise(ctx)
	if m == nil || err != nil {
		return false, err
	} else if m.print == v.record.print() || m.Name == v.object.Name {
		if !m.whole {
			v.start = m.origin
		} else if v.before.Held == heldAsTwin {
			v.renewCursor()
		}
		return false, nil
	}
	beside, err := v.object.Beside(ctx, m.Name, m.Generation)
	if err != nil || beside && v.sentAgain(m) {
		return false, err
	}
	if v.grows() {
		v.record.Cursor = m.cursor()
	}
	switch {
	case !m.whole:
		v.start = m.origin
		v.note = fmt.Errorf("it starts with all of %s, which is gone, so only the records after those were loaded", m.Name)
	case !beside && m.Held != "":
		v.record.Held, v.records = m.Held, append(v.records, reports.Delete(v.name+"/"+m.Name))
		v.note = fmt.Errorf("it has the same content as %s, which was held back and is gone; %s", m.Name, touchIt)
	case beside || v.object.Written.After(m.Written):
		v.record.Held = heldAsTwin
		v.note = fmt.Errorf("it has the same content as %s, and was taken for a move or a copy of that; %s", m.Name, touchIt)
	default:
		v.health.Logger.Info("an object was moved, and is not loaded again", "object", v.object.Name, "from", m.Name)
	}
	if !beside {
		v.claim(m.print)
	}
	return m.whole, v.remember(m.print)
}

// sentAgain reports whether an object is a delivery of its own, given that its match is still there.
func (v *visit) sentAgain(m *match) bool {
	later, together := v.object.Written.After(m.Written), v.object.Seen.Before(m.Taken)
	return !m.whole || m.Encoding == v.input.Encoding && (later || together)
}

// movedAway reports whether the records that the object's cursor counts are now in another object.
func (v *visit) movedAway() (bool, error) {
	if v.record.print() == "" {
		return false, nil
	}
	now, err := v.origin(v.record.print())
	return now == nil || now.Name != v.object.Name && now.cursor() == v.uploader().Cursor, err
}

// renewCursor leaves the cursor to the object that shares it. The new one is the same at every try.
func (v *visit) renewCursor() {
	v.record.Cursor = fmt.Sprintf("%s/%016x", v.object.Name, xxhash.Sum64String(v.uploader().Cursor+v.record.print()))
}

// claim makes the object the origin of a content.
func (v *visit) claim(fingerprint string) {
	v.records = append(v.records, origins.Put(v.name+"/"+fingerprint, origin{
		Name: v.object.Name, Generation: v.object.Generation, Written: v.object.Written, Taken: time.Now(),
		Encoding: v.input.Encoding, Held: v.record.Held, Cursor: v.record.Cursor,
	}))
}

// remember puts a print first among the object's, and lets go of the oldest.
func (v *visit) remember(fingerprint string) error {
	prints := slices.DeleteFunc(slices.Clone(v.record.Prints), func(other string) bool { return other == fingerprint })
	prints = slices.Insert(prints, 0, fingerprint)
	v.record.Prints = prints[:min(len(prints), keptPrints)]
	for _, old := range prints[len(v.record.Prints):] {
		if from, err := v.origin(old); err != nil {
			return err
		} else if from != nil && from.Name == v.object.Name {
			v.records = append(v.records, origins.Delete(v.name+"/"+old))
		}
	}
	return nil
}
