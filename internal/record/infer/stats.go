package infer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
)

// These limits bound the memory of an inference over very varied JSON. An object past one of them becomes a Struct.
const (
	maxStats = 20_000
	// maxNestedFields is the most names that a nested object may have. With more, it is taken for a map.
	maxNestedFields = 300
	// maxDepth stays below the 31 levels that protoc allows messages to nest.
	maxDepth = 20
)

// fieldStats is what the values of one column, one JSON member or the elements of one array have shown.
// Every type starts out as possible, and each value can only rule types out.
type fieldStats struct {
	// name is the column or member as the file spells it, and index is its position there.
	name  string
	index int
	// prior is the field that the stream's schema already has for it, if any.
	prior *schema.Field

	// scalars counts the values that are neither objects nor arrays. The next three count those that JSON has typed.
	scalars      int
	jsonStrings  int
	jsonNumbers  int
	jsonBooleans int
	objects      int
	arrays       int

	// lastText is the last scalar, or the JSON of the last object or array. It is valid only until the next record
	// is read.
	lastText []byte

	// nullMarker is the first cell such as NA, which means no value unless the field is text.
	nullMarker string
	// firstText quotes, with its location, the value that ruled out the last type other than text.
	firstText string

	// notBool says that some value is not true, false, yes or no. notLooseBool also allows 1, 0, y, n, t and f.
	notBool      bool
	notLooseBool bool
	// notNorway says that some value is not "NO", which on its own is more likely a country's code than a boolean.
	notNorway bool

	// asNumber is indexed by decimal mark, and asTime by date order.
	asNumber [2]numberStats
	asTime   [2]timeStats
	// notNumbers and notTimes say that some value is no number, or no time, under either reading.
	notNumbers bool
	notTimes   bool
	// shortYears says that some year has two digits, so that the values are dates only if an order is stated.
	shortYears bool

	markEvidence  evidence
	orderEvidence evidence
	// mark and order are the readings that were chosen from the evidence.
	mark  reading
	order reading

	members []*fieldStats
	byName  map[string]*fieldStats
	// freeForm says that the objects are past a limit, and that their members are not tracked.
	freeForm bool
	// isMap says that Extend has made a Struct of the prior field.
	isMap bool
	// undecided says that the values of a prior field have two readings, so that Extend leaves its type alone.
	undecided bool
	element   *fieldStats
	// nullElement says that these are the elements of arrays, and that one of them was null.
	nullElement bool
}

func (in *Inference) newStats() *fieldStats {
	in.statsCount++
	return new(fieldStats)
}

// seed gives s the members or the element of a field that is already in the schema. Enclosing lists the messages
// around the field. The inside of a map, or of a message that contains itself, is not tracked.
func (s *fieldStats) seed(in *Inference, f *schema.Field, enclosing []*schema.Plan) {
	s.prior = f
	switch {
	case f.List:
		element := *f
		element.List = false
		s.element = in.newStats()
		s.element.seed(in, &element, enclosing)
	case f.MapKey != nil || slices.Contains(enclosing, f.Plan) || f.Plan != nil && in.statsCount > 2*maxStats:
		s.freeForm = true
	case f.Plan != nil:
		for _, field := range f.Plan.Fields {
			member := in.newStats()
			member.name = field.JSONName
			member.seed(in, field, append(enclosing, f.Plan))
			s.members = append(s.members, member)
		}
	}
}

// member returns the statistics of a column or a member, and adds them if they are new.
// hasSibling reports whether the same header or object also has another name.
func (s *fieldStats) member(in *Inference, name string, index int, hasSibling func(string) bool) *fieldStats {
	if m := s.byName[name]; m != nil {
		return m
	}
	m := s.priorMember(name, hasSibling)
	if m == nil && s.passesOver(in, name) {
		return &fieldStats{freeForm: true}
	}
	if m == nil {
		m = in.newStats()
		m.name = name
		m.index = index
		s.members = append(s.members, m)
	}
	if s.byName == nil {
		s.byName = map[string]*fieldStats{}
	}
	s.byName[name] = m
	return m
}

// passesOver reports whether a name that is not a field of the prior message must not become one.
func (s *fieldStats) passesOver(in *Inference, name string) bool {
	if s.prior == nil || s.prior.Plan == nil {
		return false
	}
	return in.NoNewFields || s.prior.Plan.Dropped(name)
}

// priorMember returns the statistics of the existing field that a name stands for, or nil. A name that matches only
// loosely yields to a sibling that spells the field's header exactly.
func (s *fieldStats) priorMember(name string, hasSibling func(string) bool) *fieldStats {
	if s.prior == nil || s.prior.Plan == nil || s.prior.List {
		return nil
	}
	f := s.prior.Plan.Named(name)
	if f == nil {
		return nil
	}
	renamed := schema.Fold(name) != schema.Fold(f.Name) && schema.Fold(name) != schema.Fold(f.JSONName)
	exact := name == f.Name || name == f.JSONName || renamed || !canBeJSONName(name)
	if !exact && (!schema.SignsAgree(name, f.JSONName) || hasSibling(f.JSONName)) {
		return nil
	}
	return s.members[f.Index()]
}

// observeJSON takes in a JSON value.
func (s *fieldStats) observeJSON(in *Inference, value []byte, depth int) {
	switch rawjson.KindOf(value) {
	case rawjson.Null:
	case rawjson.String:
		before := s.scalars
		s.observeText(in, rawjson.Unquote(value))
		s.jsonStrings += s.scalars - before
	case rawjson.Number:
		s.scalars++
		s.lastText = value
		s.jsonNumbers++
		s.notBool = true
		s.notLooseBool = true
		s.ruleOutTimes()
		s.asNumber[point].add(value, value)
		s.asNumber[comma].add(value, value)
	case rawjson.Bool:
		s.jsonBooleans++
		s.observeText(in, value)
	case rawjson.Object:
		s.objects++
		s.lastText = value
		if s.tracksContent(in, depth) {
			s.observeMembers(in, value, depth)
		}
	case rawjson.Array:
		s.arrays++
		s.lastText = value
		if s.tracksContent(in, depth) {
			s.observeElements(in, value, depth)
		}
	}
}

// tracksContent reports whether the inside of objects and arrays is still observed. Past a limit it gives that up.
func (s *fieldStats) tracksContent(in *Inference, depth int) bool {
	pastLimit := depth > maxDepth || len(s.members) > maxNestedFields || in.statsCount > maxStats
	if pastLimit && s != in.root && s.prior == nil {
		s.freeForm = true
		s.members = nil
		s.byName = nil
		s.element = nil
	}
	return !s.freeForm
}

func (s *fieldStats) observeMembers(in *Inference, object []byte, depth int) {
	for name, value := range rawjson.Members(object) {
		m := s.byName[string(name)]
		if m == nil {
			if len(s.members) > maxFields {
				return
			}
			if in.NoNullFields && rawjson.KindOf(value) == rawjson.Null {
				continue
			}
			inObject := func(other string) bool { return rawjson.Member(object, other) != nil }
			m = s.member(in, string(name), len(s.members), inObject)
		}
		m.observeJSON(in, value, depth+1)
	}
}

func (s *fieldStats) observeElements(in *Inference, array []byte, depth int) {
	for element := range rawjson.Elements(array) {
		if s.element == nil {
			s.element = in.newStats()
		}
		s.element.observeJSON(in, element, depth+1)
		if rawjson.KindOf(element) == rawjson.Null {
			s.element.nullElement = true
		}
	}
}

// observeText takes in a cell or a JSON string. It runs for every cell of a file.
func (s *fieldStats) observeText(in *Inference, text []byte) {
	text = schema.TrimSpace(text)
	if len(text) == 0 || len(in.reading.Nulls) > 0 && slices.Contains(in.reading.Nulls, string(text)) {
		return
	}
	if schema.IsNullMarker(text) {
		if s.nullMarker == "" {
			s.nullMarker = string(text)
		}
		return
	}
	s.scalars++
	s.lastText = text
	if s.notLooseBool && s.notNumbers && s.notTimes {
		return // the field is text, and no value can change that
	}
	wasTyped := s.mayBeTyped()
	if !s.notLooseBool {
		s.observeBool(text)
	}
	if !s.notNumbers {
		s.observeNumber(in, text)
	}
	if !s.notTimes {
		s.observeTime(in, text)
	}
	if wasTyped && !s.mayBeTyped() && (s.scalars > 1 || s.prior != nil) {
		quoted := text[:min(len(text), 60)]
		s.firstText = strings.TrimSpace(fmt.Sprintf("%s line %d: %q", in.at.file, in.at.line, quoted))
	}
}

func (s *fieldStats) observeBool(text []byte) {
	if string(text) != "NO" {
		s.notNorway = true
	}
	if string(text) == "true" || string(text) == "false" {
		return
	}
	switch strings.ToLower(string(text)) {
	case "true", "false", "yes", "no":
	case "1", "0", "y", "n", "t", "f":
		s.notBool = true
	default:
		s.notBool = true
		s.notLooseBool = true
	}
}

// mayBeTyped reports whether the values so far all fit some type other than text.
func (s *fieldStats) mayBeTyped() bool {
	return !s.asNumber[point].ruledOut || !s.asNumber[comma].ruledOut || !s.notBool ||
		!s.asTime[dayFirst].ruledOut || !s.asTime[monthFirst].ruledOut
}

func (s *fieldStats) hasObjectsOrArrays() bool { return s.objects+s.arrays > 0 }

// eachField visits s and all the statistics under it, with the paths that their fields have in the schema.
func (s *fieldStats) eachField(path string, visit func(path string, s *fieldStats)) {
	visit(path, s)
	if s.element != nil {
		s.element.eachField(path, visit)
	}
	names, _ := fieldNames(s.members)
	for i, m := range s.members {
		m.eachField(strings.TrimPrefix(path+"."+names[i], "."), visit)
	}
}
