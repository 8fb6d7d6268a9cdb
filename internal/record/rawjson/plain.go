package rawjson

// These masks have the lowest and the highest bit of each byte of a word.
const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// isPlain reports whether text is ASCII that a JSON string holds without an escape. It tests eight bytes at a time.
func isPlain[T ~string | ~[]byte](text T) bool {
	if len(text) < 8 {
		for i := range len(text) {
			if b := text[i]; b-' ' >= 0x60 || b == '"' || b == '\\' {
				return false
			}
		}
		return true
	}
	// The last word overlaps the one before it.
	special := specialBytes(word(text[len(text)-8:]))
	for ; len(text) > 8 && special == 0; text = text[8:] {
		special = specialBytes(word(text))
	}
	return special == 0
}

// word returns the first eight bytes of text. The compiler makes one load of it.
func word[T ~string | ~[]byte](text T) uint64 {
	_ = text[7]
	return uint64(text[0]) | uint64(text[1])<<8 | uint64(text[2])<<16 | uint64(text[3])<<24 |
		uint64(text[4])<<32 | uint64(text[5])<<40 | uint64(text[6])<<48 | uint64(text[7])<<56
}

// specialBytes is zero unless a word has a control character, a quote, a backslash or a byte that is not ASCII. A
// subtraction sets the high bit of an ASCII byte only if that byte, or one before it, is less than what is subtracted.
func specialBytes(w uint64) uint64 {
	return (w | (w - ' '*lowBits) | ((w ^ '"'*lowBits) - lowBits) | ((w ^ '\\'*lowBits) - lowBits)) & highBits
}
