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
	p.widenInto(*out, data[from*p.width:to*p.width])
	return *out
}

// at returns the integer of one row.
func (p *ints) at(row int, spare *buffer) (int64, error) {
	if p.width == 0 {
		return p.base, nil
	}
	data, err := p.blob.slice(row*p.width, (row+1)*p.width, spare)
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
	p.widenInto(one[:], data)
	return one[0]
}

// widenInto fills out from stored numbers of fewer than 8 bytes.
func (p *ints) widenInto(out []int64, data []byte) {
	switch p.width {
	case 0:
		for i := range out {
			out[i] = p.base
		}
	case 1:
		widen(out, data, p.base, p.step)
	case 2:
		widen(out, arrayOf[uint16](data), p.base, p.step)
	default:
		widen(out, arrayOf[uint32](data), p.base, p.step)
	}
}

// widen turns stored numbers into integers. Its loop is unrolled, because it runs for most values that a scan reads.
func widen[T uint8 | uint16 | uint32](out []int64, in []T, base, step int64) {
	in = in[:len(out)]
	i := 0
	for ; i+4 <= len(in); i += 4 {
		to, from := (*[4]int64)(out[i:i+4]), (*[4]T)(in[i:i+4])
		to[0] = base + step*int64(from[0])
		to[1] = base + step*int64(from[1])
		to[2] = base + step*int64(from[2])
		to[3] = base + step*int64(from[3])
	}
	for ; i < len(in); i++ {
		out[i] = base + step*int64(in[i])
	}
}
