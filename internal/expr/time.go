package expr

// This file reads and writes dates, timestamps and durations.

import (
	"bytes"
	"math"
	"strconv"
	"time"
)

const (
	secondsPerDay = 24 * 60 * 60
	// A time is in the years 1 to 9999, and a duration within ten thousand years, as in Protobuf.
	firstSecond        = -62135596800
	lastSecond         = 253402300799
	maxDurationSeconds = 315576000000
	// infiniteSeconds, with either sign, stands for the infinite times that a captured PostgreSQL table can hold.
	// They can be compared and copied, and any arithmetic on them is out of range.
	infiniteSeconds = 1 << 60
)

// floorTo rounds n down to a multiple of unit.
func floorTo(n, unit int64) int64 {
	rest := n % unit
	if rest < 0 {
		rest += unit
	}
	return n - rest
}

// timeValue returns a Date, a Timestamp or a Duration, or a failure if that is out of range. Nanos may be of any size.
func timeValue(kind Kind, seconds, nanos int64) Value {
	whole := floorTo(nanos, 1e9)
	seconds += whole / 1e9
	switch {
	case kind == Duration && (seconds < -maxDurationSeconds || seconds > maxDurationSeconds):
		return fail("the duration is longer than ten thousand years")
	case kind != Duration && (seconds < firstSecond || seconds > lastSecond):
		return outsideCalendar()
	}
	return Value{kind: kind, n: seconds, nanos: int32(nanos - whole)}
}

func outsideCalendar() Value { return fail("the time is outside the years 1 to 9999") }

func (v Value) isInfiniteTime() bool {
	return instants.has(v.kind) && (v.n == infiniteSeconds || v.n == -infiniteSeconds)
}

// parseAs reads text as a Date, a Timestamp or a Duration. A time with no offset is in UTC.
func parseAs(text []byte, kind Kind) Value {
	if kind == Duration {
		return parseDuration(text)
	}
	if v, ok := parseStoredTimestamp(text); ok && kind == Timestamp {
		return v
	}
	return parseInstant(text, kind, time.UTC)
}

// parseStoredTimestamp reads a time such as 2025-06-15T17:06:40.000000000Z, which is how typed JSON spells it. It takes
// less than half the time of parseInstant, to which it leaves all other text.
func parseStoredTimestamp(text []byte) (_ Value, ok bool) {
	if len(text) != 30 || text[4] != '-' || text[7] != '-' || text[10] != 'T' || text[13] != ':' || text[16] != ':' ||
		text[19] != '.' || text[29] != 'Z' {
		return Value{}, false
	}
	ok = true
	pair := func(at, least, most int) int {
		n := 10*int(text[at]-'0') + int(text[at+1]-'0')
		ok = ok && isDigit(text[at+1]) && n >= least && n <= most
		return n
	}
	year := 100*pair(0, 0, 99) + pair(2, 0, 99)
	month := time.Month(pair(5, 1, 12))
	day := pair(8, 1, 31)
	t := time.Date(year, month, day, pair(11, 0, 23), pair(14, 0, 59), pair(17, 0, 59), 0, time.UTC)
	var nanos int64
	for _, c := range text[20:29] {
		ok = ok && isDigit(c)
		nanos = 10*nanos + int64(c-'0')
	}
	return timeValue(Timestamp, t.Unix(), nanos), ok && (day <= 28 || t.Day() == day)
}

// timeScanner reads the parts of a time from the start of its text. Any mismatch sets bad.
type timeScanner struct {
	rest []byte
	bad  bool
}

func (s *timeScanner) accept(c byte) bool {
	found := len(s.rest) > 0 && s.rest[0] == c
	if found {
		s.rest = s.rest[1:]
	}
	return found
}

// number reads a number of exactly width digits that is at most limit.
func (s *timeScanner) number(width, limit int) (n int) {
	for range width {
		if len(s.rest) == 0 || !isDigit(s.rest[0]) {
			s.bad = true
			return 0
		}
		n = 10*n + int(s.rest[0]-'0')
		s.rest = s.rest[1:]
	}
	s.bad = s.bad || n > limit
	return n
}

// after reads a separator and then a number of two digits.
func (s *timeScanner) after(separator byte, limit int) int {
	s.bad = !s.accept(separator) || s.bad
	return s.number(2, limit)
}

// clock reads a time of day.
func (s *timeScanner) clock() (seconds, nanos int) {
	seconds = 3600 * s.number(2, 23)
	seconds += 60 * s.after(':', 59)
	if !s.accept(':') {
		return seconds, 0
	}
	seconds += s.number(2, 59)
	if s.accept('.') {
		for unit := int(1e8); unit > 0 && len(s.rest) > 0 && isDigit(s.rest[0]); unit /= 10 {
			nanos += unit * s.number(1, 9)
		}
	}
	return seconds, nanos
}

// offset reads the offset from UTC, if there is one.
func (s *timeScanner) offset() (seconds int, found bool) {
	if s.accept('Z') || s.accept('z') {
		return 0, true
	}
	negative := s.accept('-')
	if !negative && !s.accept('+') {
		return 0, false
	}
	seconds = 3600 * s.number(2, 23)
	if s.accept(':') || len(s.rest) > 0 {
		seconds += 60 * s.number(2, 59)
	}
	if negative {
		seconds = -seconds
	}
	return seconds, true
}

// parseInstant reads a date or a time in the form of ISO 8601. One that has no offset is in zone. The Date of a time is
// the one that it has in zone.
func parseInstant(text []byte, kind Kind, zone *time.Location) Value {
	s := timeScanner{rest: bytes.TrimSpace(text)}
	year := s.number(4, 9999)
	month := time.Month(s.after('-', 12))
	day := s.after('-', 31)
	var seconds, nanos int
	if s.accept('T') || s.accept('t') || s.accept(' ') {
		seconds, nanos = s.clock()
	}
	offset, hasOffset := s.offset()
	midnight := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	if s.bad || len(s.rest) > 0 || month == 0 || midnight.Day() != day {
		if f, ok := parseNonFinite(text); ok && !math.IsNaN(f) {
			return Value{kind: kind, n: int64(math.Copysign(infiniteSeconds, f))}
		}
		return fail(`the text is not a time such as "2025-06-15" or "2025-06-15T17:06:40Z"`)
	}
	wall := midnight.Unix() + int64(seconds)
	switch {
	case kind == Date && hasOffset:
		return DateValue(time.Unix(wall-int64(offset), 0).In(zone))
	case kind == Date:
		return timeValue(Date, midnight.Unix(), 0)
	case hasOffset:
		return timeValue(Timestamp, wall-int64(offset), int64(nanos))
	}
	return timeValue(Timestamp, fromWallClock(wall, zone), int64(nanos))
}

func offsetAt(seconds int64, zone *time.Location) int64 {
	_, offset := time.Unix(seconds, 0).In(zone).Zone()
	return int64(offset)
}

// fromWallClock returns the instant at which the clocks of a zone show a time. As in DuckDB, a time that they show
// twice means the later instant, and one that they skip is read with the offset from before the change. Package time
// promises neither.
func fromWallClock(wall int64, zone *time.Location) int64 {
	if zone == time.UTC {
		return wall
	}
	later := offsetAt(wall+secondsPerDay, zone)
	if offsetAt(wall-later, zone) == later {
		return wall - later
	}
	return wall - offsetAt(wall-secondsPerDay, zone)
}

// durationUnits has the length of each unit of a duration.
var durationUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond, "s": time.Second,
	"m": time.Minute, "h": time.Hour, "d": 24 * time.Hour, "w": 7 * 24 * time.Hour,
}

// parseDuration reads numbers with units, such as 1h30m or -1.5s.
func parseDuration(text []byte) Value {
	const digits = "0123456789."
	negative, rest := cutSign(bytes.TrimSpace(text))
	total := DecimalValue(0, 0)
	for first := true; first || len(rest) > 0; first = false {
		number := rest[:len(rest)-len(bytes.TrimLeft(rest, digits))]
		name := rest[len(number):]
		if end := bytes.IndexAny(name, digits); end >= 0 {
			name = name[:end]
		}
		rest = rest[len(number)+len(name):]
		unit := durationUnits[string(name)]
		part := parseNumber(number)
		if unit == 0 || part.Failed() || len(text) > 64 {
			return fail(`the text is not a duration such as "15m" or "1h30m"; ` +
				`the units are ns, us, ms, s, m, h, d and w`)
		}
		part = multiplication.apply(part, DecimalValue(int64(unit), 9))
		if part.Failed() {
			return part
		}
		total = addition.apply(total, part)
		if total.Failed() {
			return total
		}
	}
	if negative {
		total = subtraction.apply(IntValue(0), total)
	}
	return fromSeconds(Duration, total)
}

// fromSeconds returns the Duration, or the Timestamp since 1970, of an exact number of seconds.
func fromSeconds(kind Kind, seconds Value) Value {
	whole := roundExact(seconds, 0, downward)
	if whole.Failed() || !whole.isNarrow() || whole.n > infiniteSeconds {
		return timeValue(kind, infiniteSeconds, 0)
	}
	nanos, _ := roundExact(subtraction.apply(seconds, whole), 9, halfAwayFromZero).narrowAt(9)
	return timeValue(kind, whole.n, nanos)
}

// appendTime appends a Date, a Timestamp or a Duration as typed JSON spells it, without the quotes.
func (v Value) appendTime(dst []byte) []byte {
	switch {
	case v.kind == Duration:
		return v.appendDuration(dst)
	case v.n == infiniteSeconds:
		return append(dst, "Infinity"...)
	case v.n == -infiniteSeconds:
		return append(dst, "-Infinity"...)
	}
	// Filling in the digits takes a fraction of the time of Time.AppendFormat, and exports write many times.
	year, month, day := v.Time().Date()
	start := len(dst)
	dst = append(dst, "0000-00-00T00:00:00.000000000Z"...)
	text := (*[19]byte)(dst[start:])
	putPair(text[0:], uint(year)/100)
	putPair(text[2:], uint(year)%100)
	putPair(text[5:], uint(month))
	putPair(text[8:], uint(day))
	if v.kind == Date {
		return dst[:start+len("0000-00-00")]
	}
	second := uint(v.n - floorTo(v.n, secondsPerDay))
	putPair(text[11:], second/3600)
	putPair(text[14:], second/60%60)
	putPair(text[17:], second%60)
	for at, nanos := len(dst)-2, v.nanos; nanos > 0; at-- {
		dst[at] = byte('0' + nanos%10)
		nanos /= 10
	}
	return dst
}

// putPair writes a number below 100 as two digits.
func putPair(text []byte, n uint) {
	text[0] = byte('0' + n/10)
	text[1] = byte('0' + n%10)
}

// appendDuration writes 0, 3, 6 or 9 decimals, as Protobuf's JSON does.
func (v Value) appendDuration(dst []byte) []byte {
	if v.n < 0 {
		dst = append(dst, '-')
		v.n = -v.n
		if v.nanos > 0 {
			v.n--
			v.nanos = 1e9 - v.nanos
		}
	}
	dst = strconv.AppendInt(dst, v.n, 10)
	if v.nanos > 0 {
		point := len(dst)
		dst = strconv.AppendInt(dst, 1e9+int64(v.nanos), 10)
		dst[point] = '.'
		for bytes.HasSuffix(dst, []byte("000")) {
			dst = dst[:len(dst)-3]
		}
	}
	return append(dst, 's')
}
