package columns

import (
	"math/rand/v2"
	"testing"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

func TestAPlainlySpelledCellIsWrittenAsItWasRead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	const alphabet = `0019.-eE+ :TtZz"\`
	for _, c := range []struct {
		kind expr.Kind
		cell string
	}{
		{expr.Int, "10"},
		{expr.Double, "12.5"},
		{expr.Double, "-1234567.1234567"},
		{expr.Double, "999999999999999"},
		{expr.Timestamp, `"2025-06-15T17:06:40.012345678Z"`},
	} {
		if !plainlySpelled(c.kind, []byte(c.cell)) {
			t.Errorf("%s is not taken for plain", c.cell)
		}
		for range 20_000 {
			cell := []byte(c.cell)
			for range 1 + random.IntN(3) {
				cell[random.IntN(len(cell))] = alphabet[random.IntN(len(alphabet))]
			}
			if !rawjson.Valid(cell) {
				continue
			}
			cell = rawjson.Trim(cell)
			value := expr.FromJSON(cell, c.kind)
			_, _, packs := value.Packed()
			if packs && plainlySpelled(value.Kind(), cell) && string(value.AppendJSON(nil)) != string(cell) {
				t.Fatalf("%s is written as %s", cell, value.AppendJSON(nil))
			}
		}
	}
}
