package schema

// This file spells dates, times and durations as typed JSON does, with their quotes. Dates and times have a fixed width
// and are in UTC, so that they sort as text.
//
// The exported functions take a value that is in the range of its Protobuf type, as any is that a Converter has passed.

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// AppendTimestamp appends a Timestamp.
func AppendTimestamp(dst []byte, t time.Time) []byte {
	dst, _ = appendTimestamp(dst, t.Unix(), t.Nanosecond())
	return dst
}

// AppendDate appends the Date that a time has in its own zone.
func AppendDate(dst []byte, t time.Time) []byte {
	year, month, day := t.Date()
	dst, _ = appendDate(dst, year, int(month), day)
	return dst
}

// AppendDuration appends a Duration, whose two parts have the same sign.
func AppendDuration(dst []byte, seconds int64, nanos int) []byte {
	dst, _ = appendDuration(dst, seconds, nanos)
	return dst
}

// validSeconds reports whether a Unix time is in the years 1 to 9999, as a Timestamp has to be.
func validSeconds(seconds int64) bool { return seconds >= -62135596800 && seconds <= 253402300799 }

func appendTimestamp(dst []byte, seconds int64, nanos int) ([]byte, *Error) {
	if !validSeconds(seconds) || nanos < 0 || nanos >= 1e9 {
		return dst, reject("the time is outside the years 1 to 9999")
	}
	t := time.Unix(seconds, 0).UTC()
	year, month, day := t.Date()
	m := Moment{Year: year, Month: int(month), Day: day, Nanos: nanos}
	m.Hour, m.Minute, m.Second = t.Clock()
	return m.appendAsUTC(dst), nil
}

// appendAsUTC appends m as a Timestamp, whatever its zone is.
func (m *Moment) appendAsUTC(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, `"0000-00-00T00:00:00.000000000Z"`...)
	text := dst[start:][:31]
	putTwoDigits(text[1:3], m.Year/100)
	putTwoDigits(text[3:5], m.Year%100)
	putTwoDigits(text[6:8], m.Month)
	putTwoDigits(text[9:11], m.Day)
	putTwoDigits(text[12:14], m.Hour)
	putTwoDigits(text[15:17], m.Minute)
	putTwoDigits(text[18:20], m.Second)
	putDigits(text[:30], m.Nanos)
	return dst
}

func putTwoDigits(text []byte, n int) {
	text[0] = '0' + byte(n)/10
	text[1] = '0' + byte(n)%10
}

// putDigits writes n over the zeros at the end of text.
func putDigits(text []byte, n int) {
	for at := len(text) - 1; n > 0; at-- {
		text[at] = byte('0' + n%10)
		n /= 10
	}
}

func appendDate(dst []byte, year, month, day int) ([]byte, *Error) {
	if !validDay(year, month, day) {
		return dst, reject("year %d, month %d and day %d are not a day of the calendar", year, month, day)
	}
	start := len(dst)
	dst = append(dst, `"0000-00-00"`...)
	text := dst[start:]
	putDigits(text[:5], year)
	putDigits(text[:8], month)
	putDigits(text[:11], day)
	return dst, nil
}

// appendDuration writes 0, 3, 6 or 9 decimals, as Protobuf's JSON does.
func appendDuration(dst []byte, seconds int64, nanos int) ([]byte, *Error) {
	const maxSeconds = 315576000000 // ten thousand years
	dst = append(dst, '"')
	if seconds < 0 || nanos < 0 {
		dst = append(dst, '-')
		seconds, nanos = -seconds, -nanos
	}
	if seconds < 0 || seconds > maxSeconds || nanos < 0 || nanos >= 1e9 {
		return dst, reject("the duration is out of range")
	}
	dst = strconv.AppendInt(dst, seconds, 10)
	if nanos > 0 {
		fraction := fmt.Sprintf(".%09d", nanos)
		dst = append(dst, strings.TrimSuffix(strings.TrimSuffix(fraction, "000"), "000")...)
	}
	return append(dst, `s"`...), nil
}
