package spill_test

import (
	"slices"
	"testing"

	"github.com/freshet-hub/freshet/internal/spill"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestASpoolKeepsTheOrderOfItsRecordsInMemoryAndOnDisk(t *testing.T) {
	for _, count := range []int{0, 10, 9000} {
		space := spill.InMemory(1 << 30)
		spool := space.NewSpool()
		want := randomRecords(count)
		for _, r := range want {
			testkit.Must(t, spool.Add([]byte(r.key), []byte(r.value)))
		}
		records, err := spool.Records(t.Context())
		testkit.Must(t, err)
		var got []record
		for records.Next() {
			got = append(got, record{string(records.Key()), string(records.Value())})
		}
		testkit.Must(t, records.Err())
		testkit.Equal(t, slices.Equal(got, want), true)
		testkit.Equal(t, space.Usage().Bytes > 0, count > 10)
		testkit.Must(t, spool.Close())
		testkit.Equal(t, space.Usage().Bytes, 0)
	}
}
