package expr

import (
	"testing"
	"time"
)

func TestTheShortWayToReadATimestampAgreesWithTheLongOne(t *testing.T) {
	for _, valid := range []string{
		"2024-02-29T23:59:59.999999999Z", "2025-10-31T00:00:00.000000000Z", "0001-01-01T19:09:09.012345678Z",
	} {
		if _, ok := parseStoredTimestamp([]byte(valid)); !ok {
			t.Errorf("%s takes the long way", valid)
		}
		for at := range valid {
			text := []byte(valid)
			for c := range 256 {
				text[at] = byte(c)
				got, want := parseAs(text, Timestamp), parseInstant(text, Timestamp, time.UTC)
				if got.kind != want.kind || got.n != want.n || got.nanos != want.nanos {
					t.Fatalf("%q is read as %v, and not as %v", text, got, want)
				}
			}
		}
	}
}

func BenchmarkReadingATimestamp(b *testing.B) {
	for _, text := range []string{"2025-06-15T17:06:40.000000000Z", "2025-06-15T17:06:40.000000000z"} {
		b.Run(text, func(b *testing.B) {
			data := []byte(text)
			for b.Loop() {
				parseAs(data, Timestamp)
			}
		})
	}
}
