package upload

// Schema drift is a difference between an input and the stream's earlier inputs that would store wrong values without
// any error: a column has gone, or dates and numbers are spelled the other way round. This file refuses such an
// input, and records each finished input for the next one to be compared with. members.go does the same for JSON.

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/record/format"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// checkMissingColumns refuses a table that lacks a column of the previous one, since it would blank that field.
func (t *typer) checkMissingColumns(reader *format.Reader) error {
	if len(t.earlier.Fields) == 0 || reader.Reading.MissingColumns == "allow" {
		return nil
	}
	fields := tableFields(t.plan, reader)
	if fields == nil {
		return nil
	}
	var lacking []string
	for _, path := range t.earlier.Fields {
		if !covers(fields, path) {
			lacking = append(lacking, path)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	return wire.Errorf(wire.Unreadable,
		"line %d: the table has no column for %.300s, which the stream's previous table had. "+
			"Add the column, or restore its name if it was renamed; "+
			"or, to store null in its place, set missing_columns to allow (--missing-columns allow). "+
			"To have the stream follow, run freshet stream rename-field or drop-field",
		reader.Header.Line, strings.Join(lacking, ", "))
}

// checkReadings refuses an input that, up to a line, has ambiguous cells and also shows a reading opposite to that of
// the earlier inputs. An input with no ambiguous cell may differ from them, because none of its values can be wrong.
func (t *typer) checkReadings(line int) error {
	if len(t.earlier.Columns) == 0 {
		return nil
	}
	earlier := t.earlier.Readings()
	field, reading := t.converter.Contradicts(earlier, t.asEarlier != nil)
	if field == "" {
		return nil
	}
	option := "date_order (--date-order dmy or --date-order mdy)"
	if reading == "point" || reading == "comma" {
		option = `decimal (--decimal "." or --decimal ",")`
	}
	return wire.Errorf(wire.Ambiguous,
		"line %d: up to here the input has cells with two readings, and field %q reads as %s, "+
			"but in the stream's earlier files it read as %s; set %s", line, field, reading, earlier[field], option)
}

// tableFields returns the sorted paths of the fields that a table has columns for, or nil if there is no header.
func tableFields(plan *schema.Plan, reader *format.Reader) []string {
	if len(reader.Header.Cells) == 0 {
		return nil
	}
	present := map[string]bool{}
	for _, field := range plan.Fields {
		present[field.Name] = true
	}
	for _, name := range reader.Missing() {
		delete(present, name)
	}
	// A column such as user.name stands for that nested field, and not for the whole message around it.
	for _, cell := range reader.Header.Cells {
		path := plan.Column(string(cell.Text))
		if len(path) <= 1 {
			continue
		}
		names := make([]string, len(path))
		for i, field := range path {
			names[i] = field.Name
		}
		delete(present, names[0])
		present[strings.Join(names, ".")] = true
	}
	return slices.Sorted(maps.Keys(present))
}

// covers reports whether some sorted paths include a field, a message around it, or a field inside it.
func covers(paths []string, path string) bool {
	inside, _ := slices.BinarySearch(paths, path+".")
	if inside < len(paths) && strings.HasPrefix(paths[inside], path+".") {
		return true
	}
	for path != "" {
		if _, found := slices.BinarySearch(paths, path); found {
			return true
		}
		path = path[:max(0, strings.LastIndexByte(path, '.'))]
	}
	return false
}

// earlierInputsUpdate returns the record that adds a finished input to the stream's earlier inputs. It returns none
// if that would change nothing, or if it has been called before.
func (u *upload) earlierInputsUpdate() ([]commitlog.Record, error) {
	p := u.processor
	if u.remembered || u.by.Replay || u.options.DryRun || p.progress.Accepted <= p.skip.Accepted {
		return nil, nil
	}
	u.remembered = true
	before, err := stream.ReadEarlierInputs(u.service.anchorCatalog(u.stream), u.stream)
	if err != nil {
		return nil, err
	}
	after := before
	// A late input is older than the previous table, so it does not take that table's place.
	fields := tableFields(p.stream.Plan, p.decoder.reader)
	if fields != nil && (u.by.At.IsZero() || before.Fields == nil) {
		after.Fields = fields
	}
	if p.members != nil {
		after.Members = p.members.Runs()
	}
	after.Learn(p.typer.converter.Columns())
	if reflect.DeepEqual(before, after) {
		return nil, nil
	}
	return []commitlog.Record{after.Record(u.stream)}, nil
}

// rememberInput logs the update of the earlier inputs, unless the input's last batch has carried it.
func (u *upload) rememberInput() error {
	records, err := u.earlierInputsUpdate()
	if len(records) == 0 {
		return err
	}
	return u.service.writeAnchor(u.ctx, u.stream, records...)
}
