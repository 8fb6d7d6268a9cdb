package upload

// A broker's message is a small input that goes through the same stages as an upload, with three differences. Many
// messages share a batch, because a commit for each would be slow. A message cannot be refused, because its broker
// would only deliver it again, so what cannot be read of it is kept as rejected. And its cursor is its offset or its
// id (messagecursor.go).

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// Message is a message from a broker, addressed to a stream.
type Message struct {
	Stream *stream.Stream
	Body   []byte
	// ContentType and Encoding are as in HTTP.
	ContentType, Encoding string
	// File names the message in its rejected records, and To lists the sinks that it is for.
	File, To string
	// Key and Headers are for meta(). They are set only if the stream's transform calls it.
	Key     []byte
	Headers map[string]string
	// Fault, if set, is the reason why all its records are rejected.
	Fault error
	// Stray says that a message with a Fault is not meant for Stream at all, which only keeps it.
	Stray bool

	// ID identifies a message that has no offset.
	ID string
	// Partition names the source partition of a message that has no ID. Offset rises within it.
	Partition string
	Offset    int64
	// Skip says that the message has no content, and only moves its source partition past Offset.
	Skip bool

	// Order, if set, is the message's place in time among those of its Source, which may arrive in any order.
	Order  change.Version
	Source string
}

// CountFunc is called with the number of a stream's records in each batch.
type CountFunc func(s *stream.Stream, accepted, rejected, filtered int)

// messageLoader is one call of Service.LoadMessages.
type messageLoader struct {
	ctx       context.Context
	service   *Service
	counted   CountFunc
	processor *processor
	submitter *submitter
	pipeline  *pipeline
	cursors   messageCursors
	// current is the message that is being read, or nil between two messages.
	current *Message
	// given is the stream as the last message had it. The processor may have an extension of that.
	given *stream.Stream
	// members has the counts of each stream that adds fields, by name.
	members map[string]*infer.Members
}

// LoadMessages logs, in order, those of some messages that are not logged yet. It returns once they are in the log.
// The messages must have one Source, and streams must list every stream that it may feed.
func (sv *Service) LoadMessages(
	ctx context.Context, caller *auth.Caller, streams []*stream.Stream, messages []Message, counted CountFunc,
) error {
	pl := sv.newPipeline(ctx, streams...)
	if len(messages) == 0 {
		return nil
	}
	// No cursor of an upload has such a name, since a stream's name does not start with "/".
	if err := sv.catchUpInput(pl, "/"+messages[0].Source, true); err != nil {
		return err
	}
	l := &messageLoader{
		ctx:       ctx,
		service:   sv,
		members:   map[string]*infer.Members{},
		counted:   counted,
		processor: &processor{clock: sv.clock, extender: sv.streams.Extend, environment: sv.environment(nil)},
		submitter: sv.newSubmitter(pl, caller),
		pipeline:  pl,
		cursors:   messageCursors{targets: pl.targets, clock: sv.clock},
	}
	l.processor.deliver = l.submit
	loadErr := l.load(messages)
	logErr := pl.flush()
	return cmp.Or(loadErr, logErr)
}

func (l *messageLoader) load(messages []Message) error {
	for i := range messages {
		if err := l.add(&messages[i]); err != nil {
			return err
		}
	}
	l.processor.flush()
	return l.processor.failure
}

// add adds a message to the open batch, or the rest of it if an earlier try has logged a part.
func (l *messageLoader) add(m *Message) (err error) {
	p := l.processor
	p.skip, err = l.cursors.begin(m)
	if err != nil || p.skip.Accepted == wholeMessage {
		return err
	}
	// A commit belongs to one stream, and has one list of sinks.
	if m.Stream != l.given || m.To != p.input.Options.To {
		p.flush()
		l.given = m.Stream
		p.stream = m.Stream
		p.check = l.submitter.recordCheck(m.Stream)
		if err := l.recallMembers(m.Stream); err != nil {
			return err
		}
	}
	l.current = m
	p.routing = l.pipeline.repeatableRouting(m.Stream, true, xxhash.Sum64String(m.ID)+uint64(m.Offset))
	l.leaveOutSuperseded(m)
	if m.Skip {
		l.rewind()
	} else if err := l.readOrReject(); err != nil {
		return err
	}
	l.cursors.finish(m)
	l.current = nil
	// The message's cursor has to be logged even if the message has no record.
	p.builder.size += 1 + len(m.ID)
	return p.failure
}

// submit sends a batch to the log, with the cursors of the messages in it. The batch may end inside a message.
func (l *messageLoader) submit(b *batch) error {
	l.cursors.flush()
	if l.current != nil {
		l.cursors.movePartway(l.current, &b.progress)
	}
	s := l.processor.stream
	if err := l.submitter.admit(s, b, ""); err != nil {
		return err
	}
	if err := l.rememberMembers(b); err != nil {
		return err
	}
	l.counted(s, len(b.changes)-b.counts.Extra, len(b.rejected), b.counts.Filtered)
	l.pipeline.send(s, l.processor.input.Options.To, b, partitionBatch{})
	return nil
}

// readOrReject processes the current message, and keeps as rejected what cannot be read of it.
func (l *messageLoader) readOrReject() error {
	m, p := l.current, l.processor
	fault := m.Fault
	if fault == nil {
		fault = l.read(nil)
	}
	if fault == nil && len(m.Body) == 0 && p.progress.consumed() == 0 {
		fault = errors.New("it is empty")
	}
	if fault == nil || l.rejectEachRecord(fault) {
		return nil
	}
	// These errors are not the message's fault, so it must be delivered again.
	if p.failure != nil {
		return p.failure
	}
	if err := context.Cause(l.ctx); err != nil {
		return err
	}
	l.rejectWhole(fault)
	return nil
}

// rewind prepares the processor to read the current message from its start.
func (l *messageLoader) rewind() {
	m, p := l.current, l.processor
	p.input = Input{
		ContentType: m.ContentType,
		Encoding:    m.Encoding,
		Options:     wire.UploadOptions{File: m.File, To: m.To, KeepGoing: true},

		isMessage:      true,
		messageKey:     m.Key,
		messageHeaders: m.Headers,
	}
	p.progress = progress{}
	p.decoder.reset()
}

// read processes the records of the current message. If rejectAll is set, each of them is rejected for that.
func (l *messageLoader) read(rejectAll *schema.Error) error {
	l.rewind()
	l.processor.rejectAll = rejectAll
	readErr, err := l.processor.read(l.ctx, bytes.NewBuffer(l.current.Body))
	return errors.Join(readErr, err)
}

// rejectEachRecord rejects the current message record by record, so that a retry can accept them later. It reports
// false if the message cannot be cut into records, or if some of them have been processed already.
func (l *messageLoader) rejectEachRecord(fault error) bool {
	m, p := l.current, l.processor
	begun := m.Fault == nil && p.progress.consumed() > 0
	if m.Stray || begun {
		return false
	}
	err := l.read(&schema.Error{Reason: fault.Error()})
	return err == nil && p.progress.consumed() > 0
}

// rejectWhole keeps the current message as one rejected record, which no retry can accept.
func (l *messageLoader) rejectWhole(fault error) {
	m, p := l.current, l.processor
	l.rewind()
	if l.pipeline.anchor(m.Stream).resumeFrom == wholeMessage {
		return
	}
	raw := &format.Record{
		Raw: m.Body[:min(len(m.Body), change.MaxValueBytes)],
		Cut: len(m.Body) > change.MaxValueBytes,
	}
	r := p.newRejected(raw, wire.RecordError{Line: 1, Reason: fault.Error()})
	r.Format = wire.JSON
	r.Final = true
	p.builder.addRejected(r, false)
}
