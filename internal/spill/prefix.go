package spill

import "math/bits"

const (
	// prefixWords is how many words at the start of each key a prefixMask covers.
	prefixWords = 4
	// maxPackedBits bounds a packed prefix. More bits would cost the radix sort more passes than they spare it ties.
	maxPackedBits = 40
)

// prefixMask finds the bits in which the starts of some keys differ, if short keys are padded with zeros.
type prefixMask struct {
	first, differing [prefixWords]uint64
}

func (m *prefixMask) observe(key []byte, isFirst bool) {
	for i := range prefixWords {
		word := wordAt(key, 8*i)
		if isFirst {
			m.first[i] = word
		}
		m.differing[i] |= word ^ m.first[i]
	}
}

// prefixPart is the low bits of one byte of a key. All keys agree in that byte's higher bits.
type prefixPart struct {
	at          int
	mask, shift uint8
}

// parts returns the parts that together order the keys as their first depth bytes do.
func (m *prefixMask) parts() (parts []prefixPart, depth int) {
	free := maxPackedBits
	for ; depth < 8*prefixWords; depth++ {
		width := bits.Len8(byte(m.differing[depth/8] >> (56 - 8*(depth%8))))
		if width > free {
			break
		}
		if width > 0 {
			free -= width
			parts = append(parts, prefixPart{at: depth, mask: byte(1<<width - 1), shift: uint8(free)})
		}
	}
	return parts, depth
}

// packPrefix returns the parts of a key as one number.
func packPrefix(key []byte, parts []prefixPart) (word uint64) {
	for _, part := range parts {
		if part.at >= len(key) {
			break
		}
		word |= uint64(key[part.at]&part.mask) << (part.shift & 63)
	}
	return word
}
