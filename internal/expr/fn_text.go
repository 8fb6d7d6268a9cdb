package expr

// This file has the functions on strings. Positions and lengths count Unicode code points.

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

func textFunctions() []*function {
	one := []kinds{texts}
	return []*function{
		{usage: "lower(text)", params: one, result: String, kernel: mapCase('A', unicode.ToLower)},
		{usage: "upper(text)", params: one, result: String, kernel: mapCase('a', toUpper)},
		{usage: "trim(text[, characters])", params: []kinds{texts, texts}, optional: 1, result: String, kernel: trim},
		{usage: "length(text)", params: []kinds{texts | 1<<List}, result: Int, kernel: length},
		{
			usage: "substr(text, start[, length])", params: []kinds{texts, integers, integers}, optional: 1,
			result: String, kernel: substr,
		},
		{
			usage: "concat(value, …)", params: []kinds{scalars}, variadic: true,
			result: String, strictness: takesNulls, kernel: concat,
		},
		{usage: "replace(text, old, new)", params: []kinds{texts, texts, texts}, result: String, kernel: replace},
		{
			usage: "split_part(text, separator, index)", params: []kinds{texts, texts, integers},
			result: String, kernel: splitPart,
		},
		{
			usage: "string_split(text, separator)", params: []kinds{texts, texts},
			result: List, strictness: takesNulls, kernel: stringSplit, prepare: listOfStrings,
		},
		{usage: "sha256(text)", params: one, result: String, kernel: hashSHA256},
	}
}

// toUpper differs from package unicode in one letter, as DuckDB does.
func toUpper(r rune) rune {
	if r == 'ß' {
		return 'ẞ'
	}
	return unicode.ToUpper(r)
}

// mapCase returns the kernel that changes the case of each letter. First is the first ASCII letter that changes.
func mapCase(first byte, convert func(rune) rune) kernel {
	return func(s *scratch, args []Value) Value {
		start := len(s.bytes)
		if !s.fits(start, len(args[0].text)) {
			return s.abandon(start)
		}
		out := s.bytes
		for text := args[0].text; len(text) > 0; {
			if len(text) >= 8 {
				if word := binary.LittleEndian.Uint64(text); word&highBits == 0 {
					out = binary.LittleEndian.AppendUint64(out, flipLetters(word, first))
					text = text[8:]
					continue
				}
			}
			size := 1
			switch c := text[0]; {
			case c-first < 26:
				out = append(out, c^('a'-'A'))
			case c < utf8.RuneSelf:
				out = append(out, c)
			default:
				var r rune
				r, size = utf8.DecodeRune(text)
				out = utf8.AppendRune(out, convert(r))
			}
			text = text[size:]
		}
		s.bytes = out
		return s.finish(start)
	}
}

// isSpaceSeparator reports whether trim removes r. As in DuckDB, it leaves tabs and line breaks.
func isSpaceSeparator(r rune) bool {
	return r == ' ' || r >= utf8.RuneSelf && unicode.Is(unicode.Zs, r)
}

func trim(_ *scratch, args []Value) Value {
	if len(args) == 1 {
		return StringValue(bytes.TrimFunc(args[0].text, isSpaceSeparator))
	}
	characters := args[1].text
	if len(characters) <= 64 {
		return StringValue(bytes.TrimFunc(args[0].text, func(r rune) bool { return bytes.ContainsRune(characters, r) }))
	}
	// Searching a long list for each character would take quadratic time.
	set := map[rune]bool{}
	for _, r := range string(characters) {
		set[r] = true
	}
	return StringValue(bytes.TrimFunc(args[0].text, func(r rune) bool { return set[r] }))
}

func length(_ *scratch, args []Value) Value {
	if args[0].kind == String {
		return IntValue(int64(utf8.RuneCount(args[0].text)))
	}
	var count int64
	for range rawjson.Elements(args[0].text) {
		count++
	}
	return IntValue(count)
}

// skipCharacters returns text without its first n characters.
func skipCharacters(text []byte, n int64) []byte {
	for ; n > 0 && len(text) > 0; n-- {
		_, size := utf8.DecodeRune(text)
		text = text[size:]
	}
	return text
}

// substr counts start from 1, or from the end if it is negative. A negative length takes the characters before start.
func substr(_ *scratch, args []Value) Value {
	const far = math.MaxInt32 // This is past the end of any string, and cannot overflow.
	text := args[0].text
	from := min(max(args[1].n, -far), far)
	count := int64(2 * far)
	if len(args) > 2 {
		count = min(max(args[2].n, -count), count)
	}
	if from < 0 {
		from += int64(utf8.RuneCount(text))
	} else {
		from--
	}
	to := from + count
	if count < 0 {
		from, to = to, from
	}
	from = max(from, 0)
	text = skipCharacters(text, from)
	if to-from >= int64(len(text)) {
		return StringValue(text)
	}
	return StringValue(text[:len(text)-len(skipCharacters(text, to-from))])
}

func concat(s *scratch, args []Value) Value {
	start := len(s.bytes)
	for _, arg := range args {
		if !s.fits(start, len(arg.text)) {
			return s.abandon(start)
		}
		s.bytes = arg.appendAsString(s.bytes)
	}
	return s.finish(start)
}

func replace(s *scratch, args []Value) Value {
	text := args[0].text
	old := args[1].text
	if len(old) == 0 || !bytes.Contains(text, old) {
		return args[0]
	}
	start := len(s.bytes)
	if !s.fits(start, len(text)+bytes.Count(text, old)*(len(args[2].text)-len(old))) {
		return s.abandon(start)
	}
	for {
		before, after, found := bytes.Cut(text, old)
		s.bytes = append(s.bytes, before...)
		if !found {
			return s.finish(start)
		}
		s.bytes = append(s.bytes, args[2].text...)
		text = after
	}
}

// splitPart counts index from 1, or from the end if it is negative. An empty separator splits into characters.
func splitPart(_ *scratch, args []Value) Value {
	text := args[0].text
	separator := args[1].text
	index := args[2].n
	switch {
	case index < 0 && len(separator) == 0:
		index += int64(utf8.RuneCount(text)) + 1
	case index < 0:
		index += int64(bytes.Count(text, separator)) + 2
	}
	if index <= 0 {
		return StringValue(nil)
	}
	if len(separator) == 0 {
		text = skipCharacters(text, index-1)
		return StringValue(text[:len(text)-len(skipCharacters(text, 1))])
	}
	for ; index > 1 && len(text) > 0; index-- {
		_, text, _ = bytes.Cut(text, separator)
	}
	part, _, _ := bytes.Cut(text, separator)
	return StringValue(part)
}

func listOfStrings(_ *compiler, s *step) error {
	s.typ.Element = String
	return nil
}

// stringSplit gives at least one part. An empty separator splits into characters, and a null one splits nothing.
func stringSplit(s *scratch, args []Value) Value {
	if args[0].IsNull() {
		return Value{}
	}
	text := args[0].text
	parts := slices.Values([][]byte{text})
	if len(text) > 0 && !args[1].IsNull() {
		parts = bytes.SplitSeq(text, args[1].text)
	}
	start := len(s.bytes)
	s.bytes = append(s.bytes, '[')
	for part := range parts {
		if !s.fits(start, len(part)) {
			return s.abandon(start)
		}
		s.bytes = append(rawjson.AppendQuoted(s.bytes, part), ',')
	}
	s.bytes[len(s.bytes)-1] = ']'
	list := s.finish(start)
	if !list.Failed() {
		list.kind = List
	}
	return list
}

func hashSHA256(s *scratch, args []Value) Value { return s.hex(sha256.Sum256(args[0].text)) }

func (s *scratch) hex(sum [sha256.Size]byte) Value {
	var digits [2 * sha256.Size]byte
	for i := 0; i < len(sum); i += 4 {
		binary.BigEndian.PutUint64(digits[2*i:], hexDigits(binary.BigEndian.Uint32(sum[i:])))
	}
	start := len(s.bytes)
	s.bytes = append(s.bytes, digits[:]...)
	return s.finish(start)
}

// These masks have the lowest and the highest bit of each byte of a word.
const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// hexDigits returns the eight digits of n, in a third of the instructions that package hex takes.
func hexDigits(n uint32) uint64 {
	w := uint64(n)
	w = (w | w<<16) & 0x0000ffff0000ffff
	w = (w | w<<8) & 0x00ff00ff00ff00ff
	w = (w | w<<4) & (0x0f * lowBits)
	isLetter := (w + 6*lowBits) >> 4 & lowBits
	return w + '0'*lowBits + isLetter*('a'-'0'-10)
}

// flipLetters changes the case of those among eight ASCII bytes that are one of the 26 letters from first on.
func flipLetters(word uint64, first byte) uint64 {
	fromFirst := word + uint64(0x80-first)*lowBits
	pastLast := fromFirst - 26*lowBits
	return word ^ (fromFirst&^pastLast&highBits)>>2
}
