package columns

import (
	"math"
	"slices"
)

// ints is an array of integers, each of which is stored as its distance from the least, in as few bytes as all fit.
// That is what lets the columns of ten million rows stay in memory.
type ints struct {
	// An integer is base + step × its stored number. The step is a second for times without a fraction.
	base, step int64
	// width is the bytes of a stored number. With 0 there is no blob, and with 8 the integers are stored as they are.
	width int
	blob  *blob
}

// borrowInts returns ints that refer to an array.
func borrowInts(numbers []int64) ints { return ints{step: 1, width: 8, blob: borrow(numbers)} }

// packInts stores a copy of some integers, of which there is at least one.
func packInts(numbers []int64, spare *buffer, store func([]byte) *blob) ints {
	const second = 1e9
	packed := ints{base: slices.Min(numbers), step: second}
	if slices.ContainsFunc(numbers, func(n int64) bool { return n%second != 0 }) {
		packed.step = 1
	}
	var data []byte
	switch span := uint64(slices.Max(numbers)-packed.base) / uint64(packed.step); {
	case span == 0:
		return packed
	case span <= math.MaxUint8:
		data = narrow[uint8](numbers, &packed, spare.take(len(numbers)))
	case span <= math.MaxUint16:
		data = narrow[uint16](numbers, &packed, spare.take(2*len(numbers)))
	case span <= math.MaxUint32:
		data = narrow[uint32](numbers, &packed, spare.take(4*len(numbers)))
	default:
		packed = ints{step: 1}
		data = bytesOf(numbers)
	}
	packed.width = len(data) / len(numbers)
	packed.blob = store(data)
	return packed
}

func narrow[T uint8 | uint16 | uint32](numbers []int64, packed *ints, data []byte) []byte {
	stored := arrayOf[T](data)
	for i, n := range numbers {
		distance := uint64(n - packed.base)
		if packed.step != 1 {
			distance /= uint64(packed.step)
		}
		stored[i] = T(distance)
	}
	return data
}

// unpack returns the integers of some rows, given all bytes of the blob. The result is in data or in *out.
func (p *ints) unpack(data []byte, from, to int, out *[]int64) []int64 {
	if p.width == 8 {
		return arrayOf[int64](data)[from:to]
	}
	*out = resize(*out, to-from)
	widenInto(*out, p, data[from*p.width:to*p.width])
	return *out
}

// at returns the integer of one row.
func (p *ints) at(row int, spare *buffer) (int64, error) {
	if p.width == 0 {
		return p.base, nil
	}
	data, err := p.blob.part(row*p.width, (row+1)*p.width, spare)
	if err != nil {
		return 0, err
	}
	return p.first(data), nil
}

// first returns the integer whose stored number starts data.
func (p *ints) first(data []byte) int64 {
	if p.width == 8 {
		return arrayOf[int64](data)[0]
	}
	var one [1]int64
	widenInto(one[:], p, data)
	return one[0]
}

// widenInto fills out from stored numbers of fewer than 8 bytes.
func widenInto[Out int64 | uint16](out []Out, p *ints, data []byte) {
	switch p.width {
	case 0:
		for i := range out {
			out[i] = Out(p.base)
		}
	case 1:
		widen(out, data, Out(p.base), Out(p.step))
	case 2:
		widen(out, arrayOf[uint16](data), Out(p.base), Out(p.step))
	default:
		widen(out, arrayOf[uint32](data), Out(p.base), Out(p.step))
	}
}

func widen[In uint8 | uint16 | uint32, Out int64 | uint16](out []Out, in []In, base, step Out) {
	in = in[:len(out)]
	i := 0
	for ; step == 1 && i+8 <= len(in); i += 8 {
		to, from := (*[8]Out)(out[i:i+8]), (*[8]In)(in[i:i+8])
		to[0], to[1], to[2], to[3] = base+Out(from[0]), base+Out(from[1]), base+Out(from[2]), base+Out(from[3])
		to[4], to[5], to[6], to[7] = base+Out(from[4]), base+Out(from[5]), base+Out(from[6]), base+Out(from[7])
	}
	for ; i < len(in); i++ {
		out[i] = base + step*Out(in[i])
	}
}
