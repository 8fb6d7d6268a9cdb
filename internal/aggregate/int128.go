package aggregate

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
)

// int128 is a signed integer in two's complement. It uses 126 bits and a sign, so one comparison finds an overflow.
type int128 struct{ low, high uint64 }

func int128Of(n int64) int128 { return int128{uint64(n), uint64(n >> 63)} }

func (a int128) isZero() bool { return a.low|a.high == 0 }

func (a int128) isNegative() bool { return int64(a.high) < 0 }

func (a int128) int64() (int64, bool) { return int64(a.low), a == int128Of(int64(a.low)) }

// plus returns a sum, and false if that needs more than 126 bits and a sign. Both operands must be as small.
func (a int128) plus(b int128) (int128, bool) {
	low, carry := bits.Add64(a.low, b.low, 0)
	high, _ := bits.Add64(a.high, b.high, carry)
	return int128{low, high}, high+1<<62 < 1<<63
}

func (a int128) negated() int128 {
	low, borrow := bits.Sub64(0, a.low, 0)
	high, _ := bits.Sub64(0, a.high, borrow)
	return int128{low, high}
}

func (a int128) magnitude() int128 {
	if a.isNegative() {
		return a.negated()
	}
	return a
}

// withSignOf returns a magnitude with the sign of another number.
func (a int128) withSignOf(other int128) int128 {
	if other.isNegative() {
		return a.negated()
	}
	return a
}

// times returns a product, and false if that needs more than 126 bits and a sign.
func (a int128) times(factor uint64) (int128, bool) {
	m := a.magnitude()
	carry, low := bits.Mul64(m.low, factor)
	overflow, high := bits.Mul64(m.high, factor)
	high, carry = bits.Add64(high, carry, 0)
	return int128{low, high}.withSignOf(a), overflow|carry == 0 && high < 1<<62
}

// float returns the double that is nearest to a × 2^exponent. That must be a multiple of the least double, which rules
// out a second rounding.
func (a int128) float(exponent int) float64 {
	m := a.magnitude()
	shift := bits.Len64(m.high)
	top := m.low>>shift | m.high<<(64-shift)
	if m.low<<(64-shift) != 0 {
		top |= 1 // The dropped bits matter only for breaking a tie.
	}
	f := math.Ldexp(float64(top), exponent+shift)
	if a.isNegative() {
		return -f
	}
	return f
}

func (a int128) big() *big.Int {
	var buffer [16]byte
	n := new(big.Int).SetBytes(a.appendMagnitude(buffer[:0]))
	if a.isNegative() {
		n.Neg(n)
	}
	return n
}

// appendMagnitude appends the magnitude as big.Int.Bytes gives it.
func (a int128) appendMagnitude(dst []byte) []byte {
	m := a.magnitude()
	var buffer [16]byte
	binary.BigEndian.PutUint64(buffer[:], m.high)
	binary.BigEndian.PutUint64(buffer[8:], m.low)
	zeros := bits.LeadingZeros64(m.high)
	if m.high == 0 {
		zeros += bits.LeadingZeros64(m.low)
	}
	return append(dst, buffer[zeros/8:]...)
}

// int128OfMagnitude reverses appendMagnitude. It returns false if the number needs more than 126 bits.
func int128OfMagnitude(magnitude []byte) (int128, bool) {
	var buffer [16]byte
	if len(magnitude) > len(buffer) {
		return int128{}, false
	}
	copy(buffer[len(buffer)-len(magnitude):], magnitude)
	return int128{binary.BigEndian.Uint64(buffer[8:]), binary.BigEndian.Uint64(buffer[:])}, buffer[0] < 1<<6
}
