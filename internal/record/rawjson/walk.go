package rawjson

import (
	"bytes"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// skipSpace returns the offset of the next token. Outside the strings of valid JSON, every byte up to ' ' is white
// space.
func skipSpace(data []byte, at int) int {
	for at < len(data) && data[at] <= ' ' {
		at++
	}
	return at
}

// skipPunctuation returns the offset of the token after the next colon, comma or closing bracket.
func skipPunctuation(data []byte, at int) int { return skipSpace(data, skipSpace(data, at)+1) }

// stringEnd returns the offset after the string that opens at data[at].
func stringEnd(data []byte, at int) int {
	for at++; at < len(data); at++ {
		switch data[at] {
		case '"':
			return at + 1
		case '\\':
			at++
		}
	}
	return len(data)
}

// valueEnd returns the offset after the value that starts at data[at], and how
// deeply it nests.
func valueEnd(data []byte, at int) (end, deepest int) {
	first := data[at]
	if first == '"' {
		return stringEnd(data, at), 0
	}
	if first != '{' && first != '[' {
		for at < len(data) && data[at] > ' ' && data[at] != ',' && data[at] != '}' && data[at] != ']' {
			at++
		}
		return at, 0
	}
	for depth := 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			at = stringEnd(data, at) - 1
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
			if depth == 0 {
				return at + 1, deepest
			}
		}
	}
	return len(data), deepest
}

// Depth returns how deeply a trimmed value nests. A scalar has depth zero.
func Depth(value []byte) int {
	_, depth := valueEnd(value, 0)
	return depth
}

// Members yields the names, unquoted, and the values of a trimmed object. It
// yields nothing for any other value.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		if len(object) == 0 || object[0] != '{' {
			return
		}
		for at := skipSpace(object, 1); at < len(object) && object[at] == '"'; {
			name, nameEnd := nameAt(object, at)
			start := skipPunctuation(object, nameEnd)
			end, _ := valueEnd(object, start)
			if !yield(name, object[start:end]) {
				return
			}
			at = skipPunctuation(object, end)
		}
	}
}

// nameAt returns the text of the string that opens at data[at], and the offset after it. It reads a string without an
// escape only once.
func nameAt(data []byte, at int) (name []byte, end int) {
	for end = at + 1; end < len(data) && data[end] != '\\'; end++ {
		if data[end] == '"' {
			return data[at+1 : end], end + 1
		}
	}
	end = stringEnd(data, at)
	return Unquote(data[at:end]), end
}

// AppendNames appends a JSON string that lists the names of a trimmed object's members, each followed by a comma. It
// appends null for any other value, and if a name has a comma or needs an escape.
func AppendNames(dst, object []byte) []byte {
	if KindOf(object) != Object {
		return append(dst, "null"...)
	}
	start := len(dst)
	dst = append(dst, '"')
	for name := range Members(object) {
		for _, b := range name {
			if b < ' ' || b == ',' || b == '"' || b == '\\' {
				return append(dst[:start], "null"...)
			}
		}
		dst = append(append(dst, name...), ',')
	}
	return append(dst, '"')
}

// Member returns the value of the first member with a name, or nil if the value is no object or has no such member.
func Member(object []byte, name string) []byte {
	for found, value := range Members(object) {
		if string(found) == name {
			return value
		}
	}
	return nil
}

// Elements yields the elements of a trimmed array, and nothing for any other value.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if len(array) == 0 || array[0] != '[' {
			return
		}
		for at := skipSpace(array, 1); at < len(array) && array[at] != ']'; {
			end, _ := valueEnd(array, at)
			if !yield(array[at:end]) {
				return
			}
			at = skipPunctuation(array, end)
		}
	}
}

// Unquote returns the text of a JSON string, in place when it has no escape.
// Half a surrogate pair reads as U+FFFD.
func Unquote(quoted []byte) []byte {
	if text := quoted[1 : len(quoted)-1]; bytes.IndexByte(text, '\\') < 0 {
		return text
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // its only error is for half a pair, which it has replaced
	return text
}
