package rawjson_test

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func walk(value []byte) any {
	switch rawjson.KindOf(value) {
	case rawjson.Object:
		object := map[string]any{}
		for name, member := range rawjson.Members(value) {
			object[string(name)] = walk(member)
		}
		return object
	case rawjson.Array:
		array := []any{}
		for element := range rawjson.Elements(value) {
			array = append(array, walk(element))
		}
		return array
	case rawjson.String:
		return string(rawjson.Unquote(value))
	case rawjson.Number:
		return json.Number(value)
	case rawjson.Bool:
		return value[0] == 't'
	default:
		return nil
	}
}

func FuzzWalkAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		` { "a" : [ 1e5 , { } , [ ] , "]\"\\" ] , "\u0061":null,"b":true } `, `"\ud800x"`, `-0`, `{"a":}`, "\"\xff\"",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		testkit.Equal(t, rawjson.Valid(data), json.Valid(data) && utf8.Valid(data))
		if !rawjson.Valid(data) {
			return
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		testkit.Must(t, decoder.Decode(&want))
		testkit.Equal(t, walk(rawjson.Trim(data)), want)
		testkit.Equal(t, walk(rawjson.AppendCompact(nil, data)), want)
	})
}

func TestQuotingEscapesEachByteAtEachPlaceAsTheLibraryDoes(t *testing.T) {
	for size := 1; size <= 25; size++ {
		for at := range size {
			for b := range 256 {
				text := bytes.Repeat([]byte{'a'}, size)
				text[at] = byte(b)
				want, _ := jsontext.AppendQuote(nil, text)
				if got := rawjson.AppendQuoted(nil, text); !bytes.Equal(got, want) {
					t.Fatalf("%q is quoted as %s, and not as %s", text, got, want)
				}
			}
		}
	}
}
