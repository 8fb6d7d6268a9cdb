package aggregate

// This file moves the entries of a Table to its sinks.

import (
	"encoding/binary"
	"hash/crc32"
)

// outgoing holds entries that are encoded, and wait to be passed on. A sink mostly writes to memory that is not in the
// processor's cache. Reading an entry just after encoding it would have to wait for the last such write.
type outgoing struct {
	// parts has each entry's key, followed by its value.
	parts keyList
	sinks []Sink
}

// outgoingBytes is the size at which the outgoing entries are passed on.
const outgoingBytes = 8 << 10

// end completes an entry, whose key and value have been appended to parts.
func (o *outgoing) end(sink Sink) error {
	o.parts.end()
	o.sinks = append(o.sinks, sink)
	if len(o.parts.bytes) < outgoingBytes {
		return nil
	}
	return o.passOn()
}

func (o *outgoing) passOn() error {
	defer o.reset()
	for i, sink := range o.sinks {
		if err := sink.Add(o.parts.at(uint32(2*i)), o.parts.at(uint32(2*i+1))); err != nil {
			return err
		}
	}
	return nil
}

func (o *outgoing) reset() {
	o.parts.reset()
	o.sinks = o.sinks[:0]
}

func (t *Table) sinkOf(key []byte) Sink {
	// The high bits of the hash choose, and the multiplication makes them depend on all others.
	const golden = 2654435769
	hash := crc32.Checksum(key, t.hashTable) * golden
	return t.sinks[uint64(hash)*uint64(len(t.sinks))>>32]
}

// Flush moves all entries to the sinks, and leaves the table empty.
func (t *Table) Flush() error {
	t.flushed = true
	if err := t.unpackAll(); err != nil {
		return err
	}
	if err := t.flushStates(); err != nil {
		return err
	}
	for set := range t.sets {
		if err := t.flushSet(set); err != nil {
			return err
		}
	}
	t.groups.reset()
	t.states.resize(0)
	return nil
}

func (t *Table) flushStates() error {
	t.outgoing.reset()
	parts := &t.outgoing.parts
	for group := range uint32(t.groups.keys.len()) {
		key := t.groups.keys.at(group)
		parts.bytes = append(parts.bytes, key...)
		parts.end()
		parts.bytes = t.states.appendState(parts.bytes, group)
		if err := t.outgoing.end(t.sinkOf(key)); err != nil {
			return err
		}
	}
	return t.outgoing.passOn()
}

// flushSet moves the counted values of a set to the sinks.
func (t *Table) flushSet(set int) error {
	t.flushed = true
	t.outgoing.reset()
	parts := &t.outgoing.parts
	values := &t.sets[set]
	for number, count := range values.counts {
		group, value := values.at(uint32(number))
		hashed := t.groups.keys.at(group)
		parts.bytes = append(parts.bytes, hashed...)
		parts.bytes = append(binary.BigEndian.AppendUint16(parts.bytes, uint16(set)), value...)
		parts.end()
		parts.bytes = binary.AppendVarint(parts.bytes, count)
		if t.spreadsValues {
			hashed = value
		}
		if err := t.outgoing.end(t.sinkOf(hashed)); err != nil {
			return err
		}
	}
	values.reset()
	return t.outgoing.passOn()
}
