package sourcerunner_test

import (
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

const explodeNotes = `{"set":{"note":"string_split(note, ' ')"}},{"explode":"note"}`

// transformKeyless gives the stream "keyless" a key template and some steps.
func (f *folder) transformKeyless(key, steps string) {
	definition := f.node.stream("keyless").Stream
	definition.Key = key
	definition.Transform = nil
	testkit.Must(f.t, json.Unmarshal([]byte("["+steps+"]"), &definition.Transform))
	f.node.define("keyless", definition)
}

func TestAReplayWithFewerOutputsLeavesNoRowOfTheEarlierLoad(t *testing.T) {
	for _, key := range []string{"keyless/{@id}", "keyless/{note}-{@id}", "keyless/{@id}{note}"} {
		run(t, key, func(t *testing.T) {
			f := newFolder(t, "keyless")
			f.transformKeyless(key, explodeNotes)
			f.write("a.csv", table("1,a b c", "2,b", "3,a b c")).write("b.csv", table("4,b")).poll()
			f.has("keyless", "1:a", "1:b", "1:c", "2:b", "3:a", "3:b", "3:c", "4:b")

			f.transformKeyless(key, explodeNotes+`,{"where":"note != 'b'"}`)
			f.replay(wire.ReplayOptions{Match: "a.csv"}, 1).poll()
			f.has("keyless", "1:a", "1:c", "3:a", "3:c", "4:b")

			f.transformKeyless(key, explodeNotes)
			f.replay(wire.ReplayOptions{}, 2).poll()
			f.has("keyless", "1:a", "1:b", "1:c", "2:b", "3:a", "3:b", "3:c", "4:b")
		})
	}
}

func TestARecordThatAReplayRejectsCanStillBeRetried(t *testing.T) {
	run(t, "keyless", func(t *testing.T) {
		const key = "keyless/{@id}"
		f := newFolder(t, "keyless")
		f.transformKeyless(key, explodeNotes)
		f.write("a.csv", table("1,7 8", "2,x", "3,9")).poll()
		f.transformKeyless(key, explodeNotes+`,{"where":"int(note) > 7"}`)
		f.replay(wire.ReplayOptions{}, 1).poll().has("keyless", "1:8", "3:9")
		f.transformKeyless(key, explodeNotes)
		testkit.Equal(t, f.node.retry("keyless", wire.Reading{}).Accepted, 1)
		f.has("keyless", "1:8", "2:x", "3:9")
	})
}

func TestAReplayDoesNotDoubleTheOutputsOfARetriedRecord(t *testing.T) {
	run(t, "keyless", func(t *testing.T) {
		const key = "keyless/{@id}"
		f := newFolder(t, "keyless")
		f.transformKeyless(key, explodeNotes+`,{"where":"int(note) > 0"}`)
		f.write("a.csv", table("1,7", "2,x y z")).write("b.csv", table("3,8", "4,v w")).poll()
		f.transformKeyless(key, explodeNotes)
		testkit.Equal(t, f.node.retry("keyless", wire.Reading{}).Accepted, 2)
		for _, options := range []wire.ReplayOptions{{Match: "a.csv"}, {Match: "b.csv"}, {Match: "a.csv"}} {
			f.replay(options, 1).poll()
			f.has("keyless", "1:7", "2:x", "2:y", "2:z", "3:8", "4:v", "4:w")
		}
	})
}

func TestAReplayIntoAKeyedStreamDeletesTheRowsOfFilteredRecordsAndNoOthers(t *testing.T) {
	run(t, "keyed", func(t *testing.T) {
		f := newFolder(t, "keyed")
		f.write("a.csv", table("1,a", "2,test", "3,test", "4,d", "4,test", "5,test")).poll()
		f.write("b.csv", table("3,c", "6,test")).poll()
		definition := f.node.stream("keyed").Stream
		definition.Transform = wire.Transform{{Where: "note != 'test'"}}
		f.node.define("keyed", definition)
		f.replay(wire.ReplayOptions{Match: "a.csv"}, 1).poll().has("keyed", "1:a", "3:c", "4:d", "6:test")
		f.replay(wire.ReplayOptions{}, 2).poll().has("keyed", "1:a", "3:c", "4:d")
	})
}

func TestAReplayDeletesTheRowOfAFilteredRecordOnWhichALaterStepWouldFail(t *testing.T) {
	run(t, "keyed", func(t *testing.T) {
		f := newFolder(t, "keyed")
		f.write("a.csv", table("1,7", "2,none")).poll()
		definition := f.node.stream("keyed").Stream
		definition.Transform = wire.Transform{
			{Where: "note != 'none'"},
			{Set: wire.Assignments{{Field: "note", Value: "string(int(note) + 1)"}}},
		}
		f.node.define("keyed", definition)
		f.replay(wire.ReplayOptions{}, 1).poll().has("keyed", "1:8")
	})
}
