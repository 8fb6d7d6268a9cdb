package format

import (
	"bytes"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/query"
)

// featuresMember is the array in which a GeoJSON FeatureCollection holds its records.
const featuresMember = "features"

// featuresPath returns the path of the records if the input goes on with a FeatureCollection, or else nil.
func featuresPath(input *inputBuffer) query.Path {
	if !startsWithFeatureCollection(input) {
		return nil
	}
	return query.Path{featuresMember}
}

// startsWithFeatureCollection consumes nothing, and looks no further than the first value.
func startsWithFeatureCollection(input *inputBuffer) bool {
	if input.err != nil && !bytes.Contains(input.data, []byte("Feature")) {
		return false // this spares the decoder for a broker's message, which is in memory as a whole
	}
	decoder := jsontext.NewDecoder(&peekingReader{input: input}, rawjson.Lenient)
	for {
		token, err := decoder.ReadToken()
		if err != nil || decoder.StackDepth() == 0 {
			return false
		}
		if outermost, _ := decoder.StackIndex(1); outermost != '{' {
			return false
		}
		if token.Kind() != '"' || decoder.StackDepth() > 3 {
			continue
		}
		// If the writer sorts the names, the first feature comes before the collection's type.
		switch text := token.String(); {
		case text == "FeatureCollection" && decoder.StackPointer() == "/type":
			return true
		case text == "Feature" && decoder.StackPointer() == "/features/0/type":
			return true
		}
	}
}

// peekingReader reads the start of a buffer, up to about the size of one record, without consuming it.
type peekingReader struct {
	input *inputBuffer
	at    int
}

func (r *peekingReader) Read(p []byte) (int, error) {
	if r.at > maxRecordBytes || r.input.peek(r.at) == endOfInput {
		return 0, io.EOF
	}
	n := copy(p, r.input.data[r.at:])
	r.at += n
	return n, nil
}
