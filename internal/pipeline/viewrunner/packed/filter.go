package packed

import "encoding/binary"

const (
	// filterBytesPerKey makes about one lookup in 3,000 read a page in vain. A lookup asks every run.
	filterBytesPerKey = 3
	blockWords        = 4
	blockBytes        = 8 * blockWords
)

// filter is a blocked Bloom filter: each key sets two bits in each word of one block. An empty filter has no keys.
type filter []byte

// probe is the place of one hash in any filter.
type probe struct {
	block uint32
	masks [blockWords]uint64
}

func newFilter(keys int) filter {
	return make(filter, (keys*filterBytesPerKey/blockBytes+1)*blockBytes)
}

func probeOf(hash uint64) probe {
	// The hashes of one segment have the same high bits, so the others are mixed into them.
	mixed := (hash ^ hash>>32) * spread
	p := probe{block: uint32(mixed >> 32)}
	mixed = (mixed ^ mixed>>32) * spread
	for i := range p.masks {
		p.masks[i] = 1<<(mixed>>58) | 1<<(mixed>>52&63)
		mixed <<= 12
	}
	return p
}

func (f filter) blockOf(p *probe) *[blockBytes]byte {
	number := uint64(p.block) * uint64(len(f)/blockBytes) >> 32
	return (*[blockBytes]byte)(f[number*blockBytes:])
}

func (f filter) add(p *probe) {
	block := f.blockOf(p)
	for i, mask := range &p.masks {
		binary.LittleEndian.PutUint64(block[8*i:], binary.LittleEndian.Uint64(block[8*i:])|mask)
	}
}

func (f filter) mayHave(p *probe) bool {
	if len(f) < blockBytes {
		return false
	}
	block := f.blockOf(p)
	missing := p.masks[0] &^ binary.LittleEndian.Uint64(block[0:])
	missing |= p.masks[1] &^ binary.LittleEndian.Uint64(block[8:])
	missing |= p.masks[2] &^ binary.LittleEndian.Uint64(block[16:])
	missing |= p.masks[3] &^ binary.LittleEndian.Uint64(block[24:])
	return missing == 0
}
