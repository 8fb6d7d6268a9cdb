package parquetfile

import (
	"math/big"
	"testing"

	"pgregory.net/rapid"

	"github.com/freshet-hub/freshet/internal/record/column"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestADecimalIsScaledExactly(t *testing.T) {
	testkit.Property(t, 2000, func(t *rapid.T) {
		v := column.Value{Text: []byte(rapid.StringMatching(`-?[0-9]{1,20}(\.[0-9]{1,18})?`).Draw(t, "number"))}
		want, err := v.Scaled(DecimalWhole, DecimalFraction)
		testkit.Must(t, err)
		want.Mod(want, new(big.Int).Lsh(big.NewInt(1), 128))
		testkit.Equal(t, appendScaled(nil, v.Text, DecimalFraction), want.FillBytes(make([]byte, decimalBytes)))
	})
}
