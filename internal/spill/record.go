package spill

import (
	"encoding/binary"
	"math/bits"
)

// A record is the lengths of its key and its value as two varints, followed by the key and the value. It has the same
// form in a buffer and in a file.

func recordSize(key, value []byte) int {
	return varintSize(len(key)) + varintSize(len(value)) + len(key) + len(value)
}

func varintSize(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

// AppendRecord appends a record in the form that CutRecord reads.
func AppendRecord(dst, key, value []byte) []byte {
	if len(key) < 1<<7 && len(value) > 0 && len(value) < 1<<14 {
		// Lines of about 128 bytes would make a branch on the size of their length unpredictable.
		high := len(value) >> 7
		long := (high + 0x7f) >> 7
		dst = append(dst, byte(len(key)), byte(len(value))|byte(long<<7), byte(high))
		dst = dst[:len(dst)-1+long]
	} else {
		dst = binary.AppendUvarint(dst, uint64(len(key)))
		dst = binary.AppendUvarint(dst, uint64(len(value)))
	}
	return append(append(dst, key...), value...)
}

// CutRecord splits off the first record of data, which must start with a whole one.
func CutRecord(data []byte) (key, value, rest []byte) {
	keyAt, valueAt, end := parseHeader(data)
	return data[keyAt:valueAt:valueAt], data[valueAt:end:end], data[end:]
}

// parseHeader returns the offsets of the key, the value and the end of the record at the start of data. They are all
// zero if data ends within the lengths.
func parseHeader(data []byte) (key, value, end int) {
	if len(data) > 2 && data[0] < 0x80 && data[1]&data[2] < 0x80 {
		// Most keys have a length of one byte and most values of one or two, which is read here without a branch.
		long := int(data[1] >> 7)
		key = 2 + long
		value = key + int(data[0])
		return key, value, value + int(data[1]&0x7f) + long*int(data[2])<<7
	}
	keySize, first := binary.Uvarint(data)
	if first <= 0 {
		return 0, 0, 0
	}
	valueSize, second := binary.Uvarint(data[first:])
	if second <= 0 {
		return 0, 0, 0
	}
	key = first + second
	value = key + int(keySize)
	return key, value, value + int(valueSize)
}
