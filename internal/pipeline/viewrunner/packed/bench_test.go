package packed

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

// BenchmarkNewKeys adds a million keys, in batches of the size that a view uses during a load.
func BenchmarkNewKeys(b *testing.B) {
	const keys, batch, stride = 1_000_000, 50_000, 64
	data := make([]byte, 0, keys*stride)
	for n := range keys {
		data = fmt.Appendf(data, "orders/%09d%s", n, bytes.Repeat([]byte{'v'}, stride-16))
	}
	for b.Loop() {
		stored := records{byKey: map[string][]byte{}}
		m := Map{Catalog: &stored, Manifest: new(Manifest)}
		for rest := data; len(rest) > 0; rest = rest[batch*stride:] {
			keyOf := func(i int) []byte { return rest[i*stride:][:16] }
			list, err := m.Update(batch, keyOf, func(_, _ []byte, items []int) ([]byte, error) {
				return rest[items[0]*stride+16:][:24], nil
			})
			testkit.Must(b, err)
			for _, r := range list {
				stored.byKey[r.Key] = r.Value
			}
		}
	}
}
