package format

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/query"
)

// jsonReader finds the records in JSON: one value after another, the elements of an array, or the elements of an array
// at a path.
//
// A JSON decoder cannot go on after a syntax error, so one broken line would lose the rest of a file. This reader finds
// the end of a value by its brackets before it checks the value. If the brackets do not match, it finds the next record
// by the indentation of the lines.
type jsonReader struct {
	input *inputBuffer
	// path leads to the array of records. It is nil if the records are at the top level.
	path query.Path
	// geoJSON says that the path is chosen anew for each document, since only collections have features.
	geoJSON bool

	// depth is how many objects on the path are open.
	depth int
	// inArray says that the array of records is open, and foundArray that the path has led to an array.
	inArray    bool
	foundArray bool
	// sawBareObject says that the input has had an object outside any array. After that an array is a broken record.
	sawBareObject bool
	// indent is the column of the next value, or midLine.
	indent int
	// openBrackets is the stack of valueEnd, which is kept for its memory.
	openBrackets []byte
}

// midLine is the indent of a value that does not start its line.
const midLine = -1

func (r *Reader) openJSON(plan *schema.Plan) {
	r.json = jsonReader{input: &r.buffer}
	r.records = &r.json
	switch r.Reading.Records {
	case ".":
	case "":
		// A schema that has this member wants whole collections. That is asked last, since it is the slower question.
		if startsWithFeatureCollection(&r.buffer) && (plan == nil || plan.Field(featuresMember) == nil) {
			r.json.geoJSON = true
			r.Reading.Records = featuresMember
			r.Notes = append(r.Notes, "each feature of the GeoJSON collection is a record")
		}
	default:
		r.json.path = query.ParsePath(r.Reading.Records)
	}
}

func (j *jsonReader) next(record *Record) error {
	for {
		first := j.skipBlanks()
		if j.geoJSON && j.depth == 0 && !j.inArray {
			j.path = featuresPath(j.input)
		}
		switch {
		case first == endOfInput:
			return j.finish()
		case j.inArray && first == ']':
			j.inArray = false
			j.skipPunctuation()
		case j.inArray:
			return j.read(record)
		case j.path != nil:
			if err := j.stepAlongPath(first); err != nil {
				return err
			}
		case first == '[' && !j.sawBareObject:
			j.inArray = true
			j.skipPunctuation()
		default:
			// Other text does not count, since an array of records may still follow a comment.
			j.sawBareObject = j.sawBareObject || first == '{'
			return j.read(record)
		}
	}
}

// skipBlanks consumes white space and commas, and returns the byte after them.
func (j *jsonReader) skipBlanks() int {
	for {
		switch b := j.input.peek(0); b {
		case '\n', '\r':
			j.input.consume(j.input.pastLineEnd(0))
			j.indent = 0
		case ' ', '\t', ',':
			j.input.skip(1)
			if j.indent != midLine {
				j.indent++
			}
		default:
			return b
		}
	}
}

// skipPunctuation consumes one bracket or colon.
func (j *jsonReader) skipPunctuation() {
	j.input.skip(1)
	j.indent = midLine
}

// finish returns io.EOF if the input may end here.
func (j *jsonReader) finish() error {
	switch {
	case j.inArray || j.depth > 0:
		return unreadable(j.input.line, "the JSON ends before its brackets are closed; was it cut short?")
	case j.path != nil && !j.foundArray:
		return unreadable(j.input.line, "the JSON has no array at %q, which records (--records) names", j.path)
	}
	return io.EOF
}

// stepAlongPath consumes one brace or one member of the objects around the records. First is the next byte.
func (j *jsonReader) stepAlongPath(first int) error {
	switch {
	case j.depth == 0 && first == '{':
		j.depth++
	case j.depth > 0 && first == '}':
		j.depth--
	case j.depth > 0 && first == '"':
		return j.enterOrSkipMember()
	default:
		return unreadable(j.input.line, "expected an object that holds %q, which records (--records) names", j.path)
	}
	j.skipPunctuation()
	return nil
}

// enterOrSkipMember opens the value of the next member if that is on the path, and else consumes all of it.
func (j *jsonReader) enterOrSkipMember() error {
	const broken = "the JSON is broken outside the records"
	name, ok := j.consumeValue()
	if !ok || !rawjson.Valid(name) {
		return unreadable(j.input.line, broken)
	}
	onPath := string(rawjson.Unquote(name)) == j.path[j.depth-1]
	if j.skipBlanks() != ':' {
		return unreadable(j.input.line, broken)
	}
	j.skipPunctuation()
	first := j.skipBlanks()
	switch {
	case !onPath || first == 'n': // null stands for no records
		if _, ok := j.consumeValue(); !ok {
			return unreadable(j.input.line, broken)
		}
		return nil
	case j.depth == len(j.path) && first == '[':
		j.inArray = true
		j.foundArray = true
	case j.depth < len(j.path) && first == '{':
		j.depth++
	default:
		return unreadable(j.input.line, "there is no array at %q, which records (--records) names", j.path)
	}
	j.skipPunctuation()
	return nil
}

// consumeValue consumes the next value without checking more than its brackets. It returns no text for a value that is
// too large to hold.
func (j *jsonReader) consumeValue() (text []byte, ok bool) {
	var oversized Record
	n, ok := j.valueEnd(&oversized)
	if ok && !oversized.Cut {
		text = j.input.data[:n]
	}
	j.input.consume(n)
	return text, ok
}

// read makes a record of the next value, whether that is valid or not.
func (j *jsonReader) read(record *Record) error {
	indent := j.indent
	j.indent = midLine
	isObject := j.input.data[0] == '{'
	if isObject && indent == 0 && j.readWholeLine(record) {
		return nil
	}
	if isObject || j.inArray {
		if done, err := j.readByBrackets(record, indent); done {
			return err
		}
	}
	j.readByIndent(record, max(0, indent))
	return nil
}

// readWholeLine is the fast path for an object that fills its line, as in JSON lines. It needs no search for brackets.
func (j *jsonReader) readWholeLine(record *Record) bool {
	line, _, hasEnd := bytes.Cut(j.input.data, []byte{'\n'})
	if !hasEnd && !j.input.endedCleanly() {
		return false
	}
	line = rawjson.Trim(line)
	if len(line) > maxRecordBytes || line[len(line)-1] != '}' || !rawjson.Valid(line) {
		return false
	}
	j.input.take(record, len(line), len(line))
	return true
}

// readByBrackets reads a value that ends where its brackets match. It is not done if the value is broken in such a way
// that the indentation shows better where the next record starts.
func (j *jsonReader) readByBrackets(record *Record, indent int) (done bool, err error) {
	n, closed := j.valueEnd(record)
	text := j.input.data[:min(n, len(j.input.data))]
	switch {
	case record.Cut && !closed:
		return true, unreadable(record.Line, "a value is past the limit of 4 MiB and is never closed")
	case record.Cut:
		j.input.consume(n)
		return true, nil
	case !closed && j.inArray && indent == midLine:
		return true, unreadable(j.input.line,
			"the JSON is broken, and the records after that cannot be told apart: %v", syntaxFault(text))
	case !closed:
		return false, nil
	case rawjson.Valid(text):
		j.input.take(record, n, n)
		return true, nil
	}
	if quoted := quoteNonFinite(text); quoted != nil {
		j.input.take(record, n, n)
		record.Raw = quoted
		return true, nil
	}
	if j.inArray {
		j.input.take(record, n, n)
		record.Fault = syntaxFault(text)
	}
	return j.inArray, nil
}

// readByIndent reads a line together with the lines that are indented under it.
func (j *jsonReader) readByIndent(record *Record, indent int) {
	n := j.indentedBlockEnd(indent)
	if n > maxRecordBytes {
		j.input.rejectOversized(record, "")
		j.input.skipLine()
		j.indent = 0
		return
	}
	j.input.take(record, n, n)
	if !rawjson.Valid(record.Raw) {
		record.Fault = syntaxFault(record.Raw)
	}
}

// syntaxFault says why some text is not JSON.
func syntaxFault(text []byte) *schema.Error {
	value := jsontext.Value(bytes.Clone(text))
	err := value.Compact(rawjson.Lenient)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = syntax.Err
	}
	if err == nil {
		return &schema.Error{Reason: "it is not JSON"}
	}
	return &schema.Error{Reason: "it is not JSON: " + err.Error()}
}
