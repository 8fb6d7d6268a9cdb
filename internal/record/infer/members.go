package infer

// JSON has no header, and a missing member is null. So a member that its sender has renamed looks like a new one, and
// loading it would blank the old field in every key that is updated. One rule tells the two apart:
//
//	A new member is no rename once a record has it together with all regular members.
//
// event_type.go has the one exception, which is a new type of event.
//
// Comparing each input with the previous one would be simpler, but would miss a rename in the middle of an input, and
// one among inputs of a single record. So members are counted record by record, over all of a stream's inputs. Only a
// sample is counted, since walking every record would slow each load down.

import (
	"slices"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

const (
	// longRun is the number of records in a row that make any member regular.
	longRun = 100
	// The sample is a stream's first longRun records, the first sampleFirst of each input, and then one in sampleEvery.
	sampleFirst = 16
	sampleEvery = 256
	// maxMembers bounds the members that are counted in one object.
	maxMembers = 2 * MaxExtendedFields
)

// Members counts which members the records of a stream have.
type Members struct {
	root *wire.MemberRun
	// offered is the number of calls of Due.
	offered int

	// These lists describe the record that was walked last. Added has its members that are new.
	present, absent, added []sighting
}

// sighting is a member in an object of one record.
type sighting struct {
	parent, run *wire.MemberRun
	// prefix is the path of the parent.
	prefix, name string
	// eventType is that of the object.
	eventType eventType
}

// NewMembers goes on from a copy of some earlier counts, which may be nil. The plan is nil before the first input.
func NewMembers(plan *schema.Plan, earlier *wire.MemberRun) *Members {
	if earlier == nil {
		return &Members{root: &wire.MemberRun{}}
	}
	return &Members{root: withPresentNames(plan, earlier)}
}

// withPresentNames copies some counts. It follows the fields that have been renamed, and forgets the dropped ones.
func withPresentNames(plan *schema.Plan, run *wire.MemberRun) *wire.MemberRun {
	copied := &wire.MemberRun{Run: run.Run, Optional: run.Optional, EventTypes: slices.Clone(run.EventTypes)}
	for given, member := range run.Members {
		name, f := fieldOf(plan, given)
		isMerged := name != given && run.Members[name] != nil
		if isMerged || f == nil && plan != nil && plan.Dropped(name) {
			continue
		}
		var inner *schema.Plan
		if f != nil {
			inner = f.Plan
		}
		setMember(copied, name, withPresentNames(inner, member))
	}
	return copied
}

// fieldOf returns the field of a member, if it has one, and the name under which the member is counted.
func fieldOf(plan *schema.Plan, name string) (string, *schema.Field) {
	if plan != nil {
		if f := plan.Named(name); f != nil {
			return f.Name, f
		}
	}
	return name, nil
}

func setMember(parent *wire.MemberRun, name string, run *wire.MemberRun) {
	if parent.Members == nil {
		parent.Members = map[string]*wire.MemberRun{}
	}
	parent.Members[name] = run
}

// Runs returns the counts, which change with each call of Add. They are nil before the first record.
func (m *Members) Runs() *wire.MemberRun {
	if m.root.Run == 0 {
		return nil
	}
	return m.root
}

// Due is called once for each record, and reports whether that belongs to the sample.
func (m *Members) Due() bool {
	m.offered++
	return m.offered <= sampleFirst || m.offered%sampleEvery == 0 || m.root.Run < longRun
}

// Add counts the members of a JSON record, unless it has a new member and lacks a regular one.
func (m *Members) Add(plan *schema.Plan, record []byte) { m.count(plan, record) }

// AddHeader is Add for a table, which counts as one record.
func (m *Members) AddHeader(plan *schema.Plan, header []schema.Cell) {
	m.count(plan, headerObject(plan, header))
}

// headerObject returns a JSON object with a member for each top-level field or new column of a table.
func headerObject(plan *schema.Plan, header []schema.Cell) []byte {
	if len(header) == 0 || plan == nil {
		return nil
	}
	object := []byte{'{'}
	listed := map[string]bool{}
	for _, cell := range header {
		name := cell.Text
		if path := plan.Column(string(name)); len(path) > 0 {
			name = []byte(path[0].Name)
		}
		if !listed[string(name)] {
			listed[string(name)] = true
			object = append(rawjson.AppendName(object, name), "null"...)
		}
	}
	return append(object, '}')
}

// count does the work of Add. If it does not count the record, it returns the regular members that the record lacks.
func (m *Members) count(plan *schema.Plan, record []byte) (gone []sighting) {
	record = rawjson.Trim(record)
	if rawjson.KindOf(record) != rawjson.Object {
		return nil
	}
	m.present = append(m.present[:0], sighting{run: m.root})
	m.absent = m.absent[:0]
	m.added = m.added[:0]
	m.walkObject(plan, record, m.present[0], 0)
	if len(m.added) > 0 {
		gone = slices.DeleteFunc(slices.Clone(m.absent), func(s sighting) bool { return !s.isRegular() })
		if len(gone) > 0 {
			return gone
		}
	}
	for _, s := range m.present {
		if s.run.Run == 0 && s.parent != nil && len(s.parent.Members) < maxMembers {
			setMember(s.parent, s.name, s.run)
		}
		s.run.Run = min(s.run.Run+1, longRun)
		addEventType(s.run, s.eventType)
	}
	for _, s := range m.absent {
		s.run.Run = 0
		s.run.EventTypes = nil
		s.run.Optional = true
	}
	return nil
}

// walkObject lists the members that an object has and lacks. Holder is the member whose value has the object. A nil
// plan stands for a schema that is yet to be made.
func (m *Members) walkObject(plan *schema.Plan, object []byte, holder sighting, depth int) {
	parent := holder.run
	inside := sighting{parent: parent, eventType: eventTypeOf(object, holder.eventType)}
	if depth > 0 {
		inside.prefix = holder.path() + "."
	}
	known := make([]*wire.MemberRun, 0, 32)
	for given, value := range rawjson.Members(object) {
		name, f := fieldOf(plan, string(given))
		if f == nil && plan != nil && plan.Dropped(name) {
			continue
		}
		s := inside.of(name)
		if s.run != nil {
			known = append(known, s.run)
		} else {
			s.run = &wire.MemberRun{}
			// The inside of a member that has never been counted is new only as a part of that member.
			if f == nil && (plan != nil || parent.Run > 0) {
				m.added = append(m.added, s)
			}
		}
		m.present = append(m.present, s)
		if plan == nil || f != nil && f.Plan != nil {
			m.walkValue(f, value, s, depth)
		}
	}
	if len(known) == len(parent.Members) {
		return
	}
	for name, run := range parent.Members {
		if !slices.Contains(known, run) {
			m.absent = append(m.absent, inside.of(name))
		}
	}
}

// walkValue walks the objects that a member holds. The field is nil if there is no schema yet.
func (m *Members) walkValue(f *schema.Field, value []byte, s sighting, depth int) {
	var plan *schema.Plan
	if f != nil {
		plan = f.Plan
	}
	walk := func(object []byte) {
		if rawjson.KindOf(object) == rawjson.Object && depth < maxDepth {
			m.walkObject(plan, object, s, depth+1)
		}
	}
	if f != nil && f.MapKey != nil {
		for _, element := range rawjson.Members(value) {
			walk(element)
		}
		return
	}
	walk(value)
	for element := range rawjson.Elements(value) {
		walk(element)
	}
}

// of returns the sighting of a member in the same object as s. Its run is nil if the member has never been counted.
func (s sighting) of(name string) sighting {
	s.name = name
	s.run = s.parent.Members[name]
	return s
}

func (s sighting) path() string { return s.prefix + s.name }

// isRegular reports whether the absence of a member would be a change. That is so after a long run. A member that has
// never been absent needs only two records, and two more for each optional member beside it, since among sparse records
// a short run is chance.
func (s sighting) isRegular() bool {
	var longest, optional int
	for _, run := range s.parent.Members {
		longest = max(longest, run.Run)
	}
	for _, run := range s.parent.Members {
		if run.Run < longest && run != s.run {
			optional++
		}
	}
	return s.run.Run >= longRun || !s.run.Optional && s.run.Run >= 2+2*optional
}
