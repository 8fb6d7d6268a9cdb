package infer_test

import (
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/infer"
	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func TestEarlierPointsMakeNoThousandsOfCommasBetweenSemicolons(t *testing.T) {
	const text = "a;b\n1,125;1\n"
	plan, earlier := declared(t, "double a = 1; double b = 2;"), []string{"a=point"}
	_, err := infer.Columns(strings.NewReader(text), wire.CSV, wire.Reading{}, earlier, plan)
	testkit.ErrorHas(t, err, "semicolons suggest a decimal comma")
	testkit.ErrorHas(t, err, "--columns a=point or --columns a=comma")

	inference := infer.New(wire.Reading{}, wire.Reading{Decimal: ".", Columns: earlier}, plan)
	testkit.Must(t, inference.Read("f", strings.NewReader(text), wire.CSV))
	result, err := inference.Result("r")
	testkit.Must(t, err)
	testkit.Equal(t, result.Columns, earlier)
}
