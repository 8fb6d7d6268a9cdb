package upload

// A replay overwrites the rows of its records, but a record that an edited transform leaves out overwrites nothing. In
// a stream with a key, this file deletes the rows that such records have left, in a second pass over the input.
//
// Deleting the key of every filtered record would be simpler. But another record, perhaps of a file that is not
// replayed, may have the same key and pass the filter. So a row is deleted only if it is older than the replay, and
// agrees with the record in every field that the steps copy.

import (
	"bytes"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/transform"
)

// deleteFiltered makes the second pass, for an upload that has Uploader.DeleteFilteredBefore.
func (u *upload) deleteFiltered() error {
	p := u.processor
	p.environment.onlyFiltered = true
	p.environment.destinations = nil
	p.input.Options.KeepGoing = true
	p.deliver = func(b *batch) error {
		deletes, err := u.deletesFor(b.changes)
		if len(deletes) == 0 || err != nil {
			return err
		}
		_, err = u.service.streams.WriteLate(u.ctx, u.stream, u.stream.Commit("", deletes), true)
		return err
	}
	return p.run(u.ctx)
}

// deletesFor returns the deletes for the outputs that some filtered records would have had. Each is dated just after
// its row, so that it undoes no newer write.
func (u *upload) deletesFor(outputs []change.Change) (deletes []change.Change, err error) {
	for i := range outputs {
		out := &outputs[i]
		if out.Op != change.Put {
			continue
		}
		row, err := u.service.reader.Get(u.ctx, out.Key, change.Position{})
		if err != nil {
			return nil, err
		}
		isEarlier := row.Op == change.Put && row.JSON && u.by.DeleteFilteredBefore.After(row.Version)
		if isEarlier && hasSameCopiedFields(u.processor.stream.Program, row.Value, out.Value) {
			deletes = append(deletes, change.Change{Op: change.Delete, Key: out.Key, Version: row.Version.Behind(1)})
		}
	}
	return deletes, nil
}

// hasSameCopiedFields reports whether a row and an output agree in each field that a program copies from its input.
func hasSameCopiedFields(program *transform.Program, row, output []byte) bool {
	for name, value := range rawjson.Members(row) {
		if program.Origin(string(name)) != "" && !bytes.Equal(value, rawjson.Member(output, string(name))) {
			return false
		}
	}
	return true
}
