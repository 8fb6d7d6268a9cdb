package infer

// In a feed of events, each type of event has its own members. The first event of a new type lacks a member that all
// records have had so far, and brings a new one, just as a rename does. So a member's run also notes the event types of
// its records, and only a record of one of those types is expected to have the member.
//
// The member that gives the type is known by its name. Taking any member with few values for it would need no names,
// but a file's date or a schema's version also has few values, and gets a new one exactly when members are renamed.

import (
	"hash/crc32"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// maxEventTypes bounds the event types of one run. A member that so many types have is expected of every record.
const maxEventTypes = 32

// eventType is a hash of the values that give the type of an object and of the objects around it, or 0 if none has such
// a value. It is a hash so that the stored counts stay small, and quote no record.
type eventType = uint32

// eventTypeOf returns the event type of an object that is inside an object of the type outer.
func eventTypeOf(object []byte, outer eventType) eventType {
	sum := outer // a sum does not depend on the order of the members
	for name, value := range rawjson.Members(object) {
		kind := rawjson.KindOf(value)
		if (kind == rawjson.String || kind == rawjson.Number) && givesEventType(string(name)) {
			sum += crc32.ChecksumIEEE(value)
		}
	}
	return sum
}

func givesEventType(name string) bool {
	switch name = schema.Fold(name); name {
	case "event", "eventname", "kind", "action":
		return true
	}
	return strings.HasSuffix(name, "type")
}

// addEventType notes that a record of some type has continued a run.
func addEventType(run *wire.MemberRun, t eventType) {
	if t != 0 && len(run.EventTypes) < maxEventTypes && !slices.Contains(run.EventTypes, t) {
		run.EventTypes = append(run.EventTypes, t)
	}
}

// isExpected reports whether the record's event type is one that has the member, as far as its run shows. A record with
// no type may be of any.
func (s sighting) isExpected() bool {
	types := s.run.EventTypes
	return s.eventType == 0 || len(types) == 0 || len(types) == maxEventTypes || slices.Contains(types, s.eventType)
}
