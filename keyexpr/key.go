// Package keyexpr defines keys, and key expressions, which are patterns that describe sets of keys.
//
// A key is a series of UTF-8 chunks separated by "/". In an expression, "*" matches one chunk, "**" matches any number
// of chunks, and "$*" matches any run of characters inside a chunk. No wildcard matches a chunk that starts with "@".
// Such a chunk is called verbatim. The syntax and these terms are those of Zenoh's key expressions.
package keyexpr

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength is the maximum length of a key or an expression, in bytes.
const MaxLength = 512

// ErrTooLong is wrapped by the error for a key or expression longer than MaxLength.
var ErrTooLong = errors.New("the limit for a key is 512 bytes")

// ValidateKey returns an error if key is not a valid key.
func ValidateKey(key string) error {
	if len(key) > MaxLength {
		return fmt.Errorf("key %.40q… has %d bytes: %w", key, len(key), ErrTooLong)
	}
	for chunk := range strings.SplitSeq(key, "/") {
		if err := validateLiteral(chunk); err != nil {
			return fmt.Errorf("key %q %w", key, err)
		}
	}
	return nil
}

func validateLiteral(chunk string) error {
	if chunk == "" {
		return errors.New(`has an empty chunk; remove the leading, trailing or doubled "/"`)
	}
	for i, r := range chunk {
		if reserved(r) {
			return fmt.Errorf("holds %q, which a chunk may not", r)
		}
		if r == utf8.RuneError && !strings.HasPrefix(chunk[i:], "\uFFFD") {
			return errors.New("is not UTF-8")
		}
	}
	return nil
}

func reserved(r rune) bool {
	return r == '*' || r == '$' || r == '?' || r == '#' || unicode.IsControl(r)
}

// Escape percent-encodes arbitrary text so that it can be used as one chunk of a key. Different texts give different
// chunks, and url.PathUnescape reverses the encoding.
func Escape(text string) string {
	return string(AppendEscaped(nil, []byte(text)))
}

// AppendEscaped appends Escape(text) to dst.
func AppendEscaped(dst, text []byte) []byte {
	const hex = "0123456789ABCDEF"
	// Most keys are made of nothing but letters and digits, which are copied in one piece.
	i := 0
	for i < len(text) && (text[i]-'0' < 10 || (text[i]|0x20)-'a' < 26) {
		i++
	}
	dst = append(dst, text[:i]...)
	for i < len(text) {
		r, size := utf8.DecodeRune(text[i:])
		if reserved(r) || r == '/' || r == '%' || r == '@' && i == 0 || r == utf8.RuneError && size == 1 {
			for _, b := range text[i : i+size] {
				dst = append(dst, '%', hex[b>>4], hex[b&15])
			}
		} else {
			dst = append(dst, text[i:i+size]...)
		}
		i += size
	}
	return dst
}
