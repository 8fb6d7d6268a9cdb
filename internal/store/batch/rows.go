package batch

import (
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// A chunk of rows ends at this many values (rows times inputs), rows or bytes.
const (
	chunkValues = 8192
	chunkRows   = 1024
	chunkBytes  = 256 << 10
)

// FromRows is a Source made of a function that passes rows to yield until that returns false. A row needs to be valid
// only during that call. The Source leaves out the rows that are not live at Request.Now, that do not belong to the
// request's keys, that the reader does not see, or that fail the filter. Its batches have whole rows.
//
// The function runs on one goroutine, which only copies the rows. The workers parse them.
type FromRows func(ctx context.Context, request Request, yield func(*change.Change) bool) (wire.Scan, error)

// Scan implements Source.
func (rows FromRows) Scan(ctx context.Context, request Request, visit Visit) (wire.Scan, error) {
	group, working := errgroup.WithContext(ctx)
	workers := max(1, request.Workers)
	full := make(chan *chunk, workers)
	free := make(chan *chunk, 2*workers+1)
	for range cap(free) {
		free <- new(chunk)
	}
	for worker := range workers {
		group.Go(func() error {
			parser := newRowParser(request)
			for c := range full {
				err := request.Gate.Do(working, func() error {
					b, err := parser.parse(c)
					if err != nil || b.Rows == 0 {
						return err
					}
					return visit(worker, b)
				})
				if err != nil {
					return err
				}
				free <- c
				runtime.Gosched() // A write that waits for a core must not wait for the whole scan.
			}
			return nil
		})
	}
	send := func(c *chunk) bool {
		select {
		case full <- c:
			return working.Err() == nil
		case <-working.Done():
			return false
		}
	}
	limit := max(1, min(chunkRows, chunkValues/max(1, len(request.Inputs))))
	if request.MaxRows > 0 {
		limit = min(limit, request.MaxRows)
	}
	filling := <-free
	progress := Progress(ctx)
	// The function gets the caller's context, so that a worker's error does not look like a failure of the database.
	description, err := rows(ctx, request, func(row *change.Change) bool {
		progress()
		if !row.Live(request.Now) {
			return true
		}
		filling.add(row)
		if len(filling.rows) < limit && len(filling.bytes) < chunkBytes {
			return true
		}
		if !send(filling) {
			return false
		}
		filling = <-free // The channel never runs dry: each worker holds one chunk, and so does each slot of full.
		filling.reset()
		return true
	})
	if err == nil && working.Err() == nil {
		send(filling)
	}
	close(full)
	if failure := group.Wait(); failure != nil {
		return description, failure
	}
	if err != nil {
		return description, err
	}
	return description, context.Cause(ctx)
}

// chunk holds copies of some rows. The key and the value of each lie one after the other in bytes.
type chunk struct {
	rows  []change.Change
	ends  []rowEnds
	bytes []byte
}

type rowEnds struct{ key, value int }

func (c *chunk) reset() {
	c.rows = c.rows[:0]
	c.ends = c.ends[:0]
	c.bytes = c.bytes[:0]
}

func (c *chunk) add(row *change.Change) {
	c.bytes = append(c.bytes, row.Key...)
	keyEnd := len(c.bytes)
	c.bytes = append(c.bytes, row.Value...)
	c.ends = append(c.ends, rowEnds{key: keyEnd, value: len(c.bytes)})
	c.rows = append(c.rows, *row)
}

// rowParser turns chunks into batches on one goroutine. It is also the Data of its last batch.
type rowParser struct {
	request Request
	matcher *query.Matcher
	picker  rawjson.Picker
	// slots has the picker's slot for each input that is a field.
	slots     []int
	hasFields bool

	keys    []byte
	kept    []*change.Change
	columns []expr.Column
	batch   Batch
}

func newRowParser(request Request) *rowParser {
	p := &rowParser{
		request: request,
		slots:   make([]int, len(request.Inputs)),
		columns: make([]expr.Column, len(request.Inputs)),
	}
	if request.Filter != nil {
		p.matcher = query.NewMatcherWithSecrets(request.Filter, request.Secrets)
	}
	for i, input := range request.Inputs {
		if input.Source == expr.FromField {
			p.slots[i] = p.picker.Add(input.Path)
			p.hasFields = true
		}
	}
	return p
}

func (p *rowParser) parse(c *chunk) (*Batch, error) {
	p.kept = p.kept[:0]
	for i := range p.columns {
		p.columns[i].Values = p.columns[i].Values[:0]
	}
	keys := p.joinKeys(c)
	start := 0
	for i, ends := range c.ends {
		row := &c.rows[i]
		key := c.bytes[start:ends.key]
		row.Key = keys[:len(key)]
		row.Value = c.bytes[ends.key:ends.value:ends.value]
		row.Before = nil
		keys = keys[len(key):]
		start = ends.value
		passes, err := p.passes(row)
		if err != nil {
			return nil, err
		}
		if passes {
			p.keep(row, key)
		}
	}
	p.batch = Batch{Rows: len(p.kept), Data: p}
	return &p.batch, nil
}

// joinKeys returns the keys of a chunk as one string, which costs one allocation for all of them.
func (p *rowParser) joinKeys(c *chunk) string {
	p.keys = p.keys[:0]
	start := 0
	for _, ends := range c.ends {
		p.keys = append(p.keys, c.bytes[start:ends.key]...)
		start = ends.value
	}
	return string(p.keys)
}

func (p *rowParser) passes(row *change.Change) (bool, error) {
	passes := true
	var err error
	if p.matcher != nil {
		passes, err = p.matcher.Match(row, p.request.Now)
	}
	if !passes && err == nil {
		return false, nil
	}
	// A failure counts only on a row that the reader may know of.
	if !p.request.Keys.Matches(row.Key) || p.request.Sees != nil && !p.request.Sees(row.Key) {
		return false, nil
	}
	if err != nil {
		return false, wire.AsProblem(err, wire.Invalid)
	}
	return true, nil
}

func (p *rowParser) keep(row *change.Change, key []byte) {
	p.kept = append(p.kept, row)
	if p.hasFields {
		p.picker.Pick(row.Document())
	}
	for i := range p.columns {
		var value expr.Value
		if input := &p.request.Inputs[i]; input.Source == expr.FromField {
			value = expr.FromJSON(p.picker.Value(p.slots[i]), input.Type.Kind)
		} else {
			record := expr.Record{Key: key, ChangedAt: row.Version.Wall(), Now: p.request.Now}
			value = record.Value(input)
		}
		p.columns[i].Values = append(p.columns[i].Values, value)
	}
}

func (p *rowParser) Column(input int, _ []uint64) *expr.Column { return &p.columns[input] }

func (p *rowParser) AppendKey(dst []byte, row int) []byte { return append(dst, p.kept[row].Key...) }
func (p *rowParser) Version(row int) change.Version       { return p.kept[row].Version }
func (p *rowParser) Size(row int) int                     { return len(p.kept[row].Value) }
func (p *rowParser) Whole(row int) *change.Change         { return p.kept[row] }
