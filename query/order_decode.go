package query

import (
	"bytes"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// FirstOrdered returns a value whose ordered encoding starts b, or false if b starts with no valid encoding.
func FirstOrdered(b []byte) (Operand, bool) {
	b = b[:orderedLength(b)]
	value := []byte(fromOrdered(b))
	return Operand(value), rawjson.Valid(value) && bytes.Equal(AppendOrdered(nil, value), b)
}

// orderedLength returns the length of the first ordered encoding in b, or len(b) if that encoding is incomplete.
func orderedLength(b []byte) int {
	if len(b) == 0 {
		return 0
	}
	rest := b[1:]
	switch b[0] {
	case rawjson.TagString:
		_, rest, _ = rawjson.CutOrderedString(b)
	case rawjson.TagPositive, rawjson.TagNegative:
		_, rest, _ = rawjson.CutOrderedNumber(make([]byte, 0, 32), b, 0)
	}
	return len(b) - len(rest)
}

// fromOrdered returns a value whose ordered encoding is b. If b is not a valid encoding, the result is arbitrary text
// that does not encode to b, so a caller can validate b by encoding the result again.
func fromOrdered(b []byte) Operand {
	if len(b) == 0 {
		return ""
	}
	switch b[0] {
	case rawjson.TagString:
		text, _, _ := rawjson.CutOrderedString(b)
		return Text(string(text))
	case rawjson.TagNegative, rawjson.TagZero, rawjson.TagPositive:
		number, _, _ := rawjson.CutOrderedNumber(nil, b, 0)
		return Operand(number)
	}
	return map[byte]Operand{
		rawjson.TagNull:      "null",
		rawjson.TagFalse:     "false",
		rawjson.TagTrue:      "true",
		rawjson.TagComposite: "[]",
	}[b[0]]
}
