package expr

// This file has the arithmetic of times, and the functions that take a time zone.

import (
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // Time zones must work on machines that have no zone files.
)

func timeFunctions() []*function {
	zoned := []kinds{instants | texts | numbers, texts}
	return []*function{
		{
			usage: "date_trunc(unit, time[, zone])", params: []kinds{texts, instants, texts}, optional: 1,
			result: Timestamp, prepare: prepareDateTrunc,
		},
		{usage: "date(value[, zone])", params: zoned, optional: 1, result: Date, prepare: prepareToInstant},
		{usage: "timestamp(value[, zone])", params: zoned, optional: 1, result: Timestamp, prepare: prepareToInstant},
		{usage: "duration(text)", params: []kinds{texts | 1<<Duration}, result: Duration, kernel: toDuration},
	}
}

// timeResult returns the kind of a sum or a difference in which a time takes part, or failure if it has no meaning.
func timeResult(a, b Kind, subtracting bool) Kind {
	if !subtracting && (a == Int || a == Duration) {
		a, b = b, a
	}
	switch {
	case a == Duration && b == Duration:
		return Duration
	case instants.has(a) && b == Duration:
		return Timestamp
	case a == Date && b == Int:
		return Date
	case subtracting && a == Date && b == Date:
		return Int
	case subtracting && instants.has(a) && instants.has(b):
		return Duration
	}
	return failure
}

func badTimeOperands(a, b Kind) Value {
	return fail(`%s and %s cannot be combined like this; to move a time, add for example duration("15m")`, a, b)
}

// shiftTime adds or subtracts two values, of which at least one is a time. An integer counts days.
func shiftTime(a, b Value, subtracting bool) Value {
	kind := timeResult(a.kind, b.kind, subtracting)
	switch {
	case kind == failure:
		return badTimeOperands(a.kind, b.kind)
	case a.isInfiniteTime() || b.isInfiniteTime():
		return outsideCalendar()
	case kind == Int:
		return IntValue((a.n - b.n) / secondsPerDay)
	case subtracting:
		return timeValue(kind, a.seconds()-b.seconds(), int64(a.nanos)-int64(b.nanos))
	}
	return timeValue(kind, a.seconds()+b.seconds(), int64(a.nanos)+int64(b.nanos))
}

// seconds returns the whole seconds of a time, or of a number of days. It caps that number far outside the calendar.
func (v Value) seconds() int64 {
	if v.kind == Int {
		return min(max(v.n, -1e9), 1e9) * secondsPerDay
	}
	return v.n
}

// zone returns the time zone that argument i names, or UTC if the call has no such argument.
func (c *compiler) zone(s *step, i int) (*time.Location, error) {
	if i >= len(s.args) {
		return time.UTC, nil
	}
	name, err := c.setting(s, i, "the time zone")
	if err != nil {
		return nil, err
	}
	// The machine's own zone is refused, because the nodes of a cluster need not share it.
	isLocal := name == "" || name == "Local" || name == "localtime"
	zone, err := time.LoadLocation(name)
	if err != nil || isLocal {
		return nil, c.errorf(s.args[i], `there is no time zone %.40q; write a name such as "Europe/Berlin" or "UTC", `+
			`with its capitals`, name)
	}
	return zone, nil
}

// prepareToInstant prepares date() and timestamp().
func prepareToInstant(c *compiler, s *step) error {
	zone, err := c.zone(s, 1)
	kind := s.typ.Kind
	s.kernel = func(_ *scratch, args []Value) Value { return toInstant(args[0], kind, zone) }
	if zone == time.UTC {
		s.useBatch(batchToInstant(kind))
	}
	return err
}

func toInstant(v Value, kind Kind, zone *time.Location) Value {
	switch {
	case v.kind == String:
		return parseInstant(v.text, kind, zone)
	case numbers.has(v.kind):
		v = toDecimal(nil, []Value{v})
		if !v.Failed() {
			v = fromSeconds(Timestamp, v)
		}
	}
	switch {
	case v.Failed() || v.kind == kind:
		return v
	case v.isInfiniteTime():
		return Value{kind: kind, n: v.n}
	case kind == Date:
		return DateValue(v.Time().In(zone))
	}
	return timeValue(Timestamp, fromWallClock(v.n, zone), 0)
}

func toDuration(_ *scratch, args []Value) Value {
	if args[0].kind == Duration {
		return args[0]
	}
	return parseDuration(args[0].text)
}

// truncationUnit is a unit of date_trunc. It has either a fixed length, or a number of months.
type truncationUnit struct {
	name   string
	length time.Duration
	months int
}

var truncationUnits = []truncationUnit{
	{name: "microsecond", length: time.Microsecond},
	{name: "millisecond", length: time.Millisecond},
	{name: "second", length: time.Second},
	{name: "minute", length: time.Minute},
	{name: "hour", length: time.Hour},
	{name: "day", length: 24 * time.Hour},
	{name: "week", length: 7 * 24 * time.Hour},
	{name: "month", months: 1},
	{name: "quarter", months: 3},
	{name: "year", months: 12},
	{name: "decade", months: 120},
	{name: "century", months: 1200},
}

func prepareDateTrunc(c *compiler, s *step) error {
	name, err := c.setting(s, 0, "the unit")
	if err != nil {
		return err
	}
	names := make([]string, len(truncationUnits))
	for i, unit := range truncationUnits {
		names[i] = unit.name
	}
	index := slices.Index(names, strings.TrimSuffix(strings.ToLower(name), "s"))
	if near := Nearest(name, names); index < 0 && near != "" {
		return c.errorf(s.args[0], "there is no unit %.40q; did you mean %q?", name, near)
	}
	if index < 0 {
		return c.errorf(s.args[0], "there is no unit %.40q; there are %s", name, strings.Join(names, ", "))
	}
	zone, err := c.zone(s, 2)
	s.kernel = func(_ *scratch, args []Value) Value {
		return truncationUnits[index].truncate(toInstant(args[1], Timestamp, zone), zone)
	}
	if zone == time.UTC {
		s.useBatch(truncationUnits[index].batch)
	}
	return err
}

// truncate returns the start of the unit in which a Timestamp lies, by the clocks of a zone.
func (u *truncationUnit) truncate(v Value, zone *time.Location) Value {
	if v.Failed() || v.isInfiniteTime() {
		return v
	}
	if u.months == 0 && u.length <= time.Second {
		v.nanos -= v.nanos % int32(u.length)
		return v
	}
	offset := offsetAt(v.n, zone)
	wall := v.n + offset
	if u.months > 0 {
		year, month, _ := time.Unix(wall, 0).UTC().Date()
		months := int(floorTo(int64(12*year+int(month)-1), int64(u.months)))
		wall = time.Date(months/12, time.Month(months%12+1), 1, 0, 0, 0, 0, time.UTC).Unix()
	} else {
		// The first day of the year 1 is a Monday, so weeks are counted from it.
		wall = firstSecond + floorTo(wall-firstSecond, int64(u.length/time.Second))
	}
	if u.months == 0 && u.length == time.Minute {
		// As in DuckDB, the minutes that clocks show twice when daylight saving ends stay apart, but the hours do not.
		return timeValue(Timestamp, wall-offset, 0)
	}
	return timeValue(Timestamp, fromWallClock(wall, zone), 0)
}
