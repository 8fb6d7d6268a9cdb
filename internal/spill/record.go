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
	dst = binary.AppendUvarint(dst, uint64(len(key)))
	dst = binary.AppendUvarint(dst, uint64(len(value)))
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
