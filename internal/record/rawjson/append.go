package rawjson

import (
	"math"

	"github.com/go-json-experiment/json/jsontext"
)

// AppendQuoted appends text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func AppendQuoted[T ~string | ~[]byte](dst []byte, text T) []byte {
	// Most text needs no escape, and testing for that is much faster than the library's loop.
	if isPlain(text) {
		return append(append(append(dst, '"'), text...), '"')
	}
	dst, _ = jsontext.AppendQuote(dst, text) // its only error is for such a byte, which it has replaced
	return dst
}

// AppendCompact appends value without the white space between its tokens.
func AppendCompact(dst, value []byte) []byte {
	for at := skipSpace(value, 0); at < len(value); {
		end := at + 1
		if value[at] == '"' {
			end = stringEnd(value, at)
		}
		dst = append(dst, value[at:end]...)
		at = skipSpace(value, end)
	}
	return dst
}

// Separate appends a comma, unless dst has just opened an object or an array.
func Separate(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

// AppendName appends the name of an object's next member, with its comma and colon.
func AppendName[T ~string | ~[]byte](dst []byte, name T) []byte {
	return append(AppendQuoted(Separate(dst), name), ':')
}

// AppendFloat appends a floating-point number of 32 or 64 bits. NaN and the infinities, which JSON lacks, become the
// strings that Protobuf's JSON has for them.
func AppendFloat(dst []byte, f float64, bits int) []byte {
	switch {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	}
	return jsontext.AppendFloat(dst, f, bits)
}
