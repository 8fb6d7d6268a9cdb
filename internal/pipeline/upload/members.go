package upload

// This file counts the members of an input's records, so that its stream can tell a renamed member from a new one.
// infer.Members has the rule.

import (
	"reflect"

	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/infer"
	"github.com/freshet-hub/freshet/wire"
)

// countMembers is given each record that fits the schema. The table of an upload is not counted, since
// checkMissingColumns asks more of the next one.
func (p *processor) countMembers(record *format.Record) {
	reader := p.decoder.reader
	if p.reading.NewColumns != wire.NewColumnsAdd || reader.IsProtobuf() || reader.IsTable() && !p.input.isMessage {
		return
	}
	if p.members == nil {
		p.members = infer.NewMembers(p.stream.Plan, p.typer.earlier.Members)
	}
	switch {
	case reader.IsTable() && p.progress.consumed() > 0, !p.members.Due():
	case reader.IsTable():
		p.members.AddHeader(p.stream.Plan, reader.Header.Cells)
	default:
		p.members.Add(p.stream.Plan, record.Raw)
	}
}

// memberRuns returns the counts of the earlier inputs, and of this one so far.
func (p *processor) memberRuns() *wire.MemberRun {
	if p.members == nil {
		return p.typer.earlier.Members
	}
	return p.members.Runs()
}

// recallMembers makes the counts those of the stream that the next messages are for. The counts of the messages that
// this call has read are kept in memory, since their batches may not be logged yet.
func (l *messageLoader) recallMembers(s *stream.Stream) error {
	if l.members[s.Name] == nil && s.AddsFields(s.Reading) {
		earlier, err := stream.ReadEarlierInputs(l.service.anchorCatalog(s), s)
		if err != nil {
			return err
		}
		l.members[s.Name] = infer.NewMembers(s.Plan, earlier.Members)
	}
	l.processor.members = l.members[s.Name]
	return nil
}

// rememberMembers adds the counts to a batch of messages, if they have changed.
func (l *messageLoader) rememberMembers(b *batch) error {
	p := l.processor
	if p.members == nil {
		return nil
	}
	earlier, err := stream.ReadEarlierInputs(l.service.anchorCatalog(p.stream), p.stream)
	if err != nil || reflect.DeepEqual(earlier.Members, p.members.Runs()) {
		return err
	}
	earlier.Members = p.members.Runs()
	b.records = append(b.records, earlier.Record(p.stream))
	return nil
}
