package export

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

func TestADoubleIsSpelledAsInJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	doubles := []float64{0, math.Copysign(0, -1), 0.01, 0.005, 1e13, 1e21, -math.MaxFloat64, 5e-324}
	for range 50000 {
		amount := float64(random.Int64()>>random.IntN(64)) / 100
		doubles = append(doubles, amount, -amount, math.Nextafter(amount, 0))
	}
	for _, f := range doubles {
		if got, want := appendDouble(nil, f), rawjson.AppendFloat(nil, f, 64); string(got) != string(want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

func BenchmarkAnAmount(b *testing.B) {
	var cell []byte
	b.Run("as a cell", func(b *testing.B) {
		for n := 0; b.Loop(); n++ {
			cell = appendDouble(cell[:0], float64(n*7919%100000)/100)
		}
	})
	b.Run("as JSON", func(b *testing.B) {
		for n := 0; b.Loop(); n++ {
			cell = rawjson.AppendFloat(cell[:0], float64(n*7919%100000)/100, 64)
		}
	})
}
