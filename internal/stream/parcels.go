package stream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Parcel is a small input that is whole in memory and must not be refused, such as
// a broker's message. What cannot be read of it is kept as rejected.
type Parcel struct {
	Stream *Stream
	Body   []byte
	// ContentType and Encoding are as in HTTP, File names it, and To is as in an upload.
	ContentType, Encoding, File, To string
	// Fault, if set, is why its records are rejected. With Stray it is not for this
	// stream at all, and is only kept there.
	Fault error
	Stray bool

	// Begun is what an earlier try logged of it.
	Begun Begun
	// Cursor returns the record that says so much of it is logged, or with nil all.
	Cursor func(*Begun) commitlog.Record
}

// Begun is how much of a parcel that spans commits is logged.
type Begun struct {
	Records int    `json:"records"`
	Sum     uint32 `json:"sum"`
}

// packer puts parcels that follow each other, and go the same way, into one commit.
type packer struct {
	*upload
	buffer *bufio.Reader
	// open is the parcel that is being read, if any.
	open *Parcel
}

// Post logs parcels in order, each with its cursor, and returns once all are in the log.
func (ss *Streams) Post(ctx context.Context, by Uploader, parcels []Parcel, counted func(s *Stream, accepted, rejected int)) error {
	p := &packer{upload: &upload{Streams: ss, ctx: ctx, Uploader: by, bulk: ss.writer.NewBulk()}, buffer: bufio.NewReaderSize(nil, format.BufferBytes)}
	p.clock, p.deliver = ss.writer.Clock, p.send
	p.Counted = func(accepted, rejected int) { counted(p.stream, accepted, rejected) }
	for i := 0; i < len(parcels) && p.failure == nil; i++ {
		if err := p.add(&parcels[i]); err != nil {
			p.failure = err
		}
	}
	p.flush()
	// Even after a failure, so that the next try finds the cursors as they end up.
	return cmp.Or(p.failure, p.bulk.Collect(context.WithoutCancel(ctx)))
}

func (p *packer) send(b *batch) error {
	if p.open != nil {
		b.records = append(b.records, p.open.Cursor(&Begun{b.progress.consumed(), b.progress.Sum}))
	}
	return p.submit(b)
}

func (p *packer) add(parcel *Parcel) error {
	if parcel.Stream != p.stream || parcel.To != p.Options.To {
		p.flush()
		p.stream, p.check = parcel.Stream, p.admitter(parcel.Stream)
	}
	p.open, p.skip = parcel, progress{Accepted: parcel.Begun.Records, Sum: parcel.Begun.Sum}
	fault := parcel.Fault
	if fault == nil {
		fault = p.unpack(nil)
	}
	if fault == nil && len(parcel.Body) == 0 && p.batch.progress.consumed() == 0 {
		fault = errors.New("it is empty")
	}
	// Record by record where that can be done, so that a retry can take them.
	if fault != nil && (parcel.Stray || parcel.Fault == nil && p.batch.progress.consumed() > 0 || p.unpack(fault) != nil || p.batch.progress.consumed() == 0) {
		if err := cmp.Or(p.failure, context.Cause(p.ctx)); err != nil {
			return err
		}
		p.keepWhole(fault)
	}
	// A later cursor of the same name replaces the earlier.
	cursor, records := parcel.Cursor(nil), p.batch.records
	if len(records) > 0 && records[len(records)-1].Key == cursor.Key {
		records = records[:len(records)-1]
	}
	p.open, p.batch.records = nil, append(records, cursor)
	p.size += len(cursor.Key)
	return p.failure
}

func (p *packer) reset() {
	p.Input = Input{ContentType: p.open.ContentType, Encoding: p.open.Encoding, Options: wire.UploadOptions{File: p.open.File, To: p.open.To, KeepGoing: true}}
	p.batch.progress, p.reader, p.header = progress{}, nil, ""
}

// unpack reads the open parcel. Given a fault, it rejects each record for that.
func (p *packer) unpack(fault error) error {
	p.reset()
	if p.refusal = nil; fault != nil {
		p.refusal = &schema.Error{Reason: fault.Error()}
	}
	p.buffer.Reset(bytes.NewReader(p.open.Body))
	return errors.Join(p.read(p.ctx, p.buffer))
}

func (p *packer) keepWhole(fault error) {
	p.reset()
	body := p.open.Body
	record := &format.Record{Raw: body[:min(len(body), change.MaxValueBytes)], Cut: len(body) > change.MaxValueBytes}
	p.format = wire.JSON
	r := newRejection(&p.intake, record, wire.RecordError{Line: 1, Reason: fault.Error()})
	r.Final, p.batch.progress.Accepted = true, 1 // so that it counts in full towards the batch
	p.intake.keep(r)
}
