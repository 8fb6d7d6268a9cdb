package transform_test

import (
	"testing"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func TestTheEndsOfTheFieldsChangeNoOutput(t *testing.T) {
	options := typed(t, orderProto)
	converter, err := schema.NewConverter(options.Input.Plan, wire.Reading{})
	testkit.Must(t, err)
	for _, steps := range []string{
		lines,
		`[{"drop":["id"]}]`,
		`[{"drop":["state"]}]`,
		`[{"keep":["state","id","email","tags"]}]`,
		`[{"rename":{"id":"state","state":"id"}}]`,
		`[{"set":{"copy":"email","is_test":"null","address.zip":"lower(address.zip)"}}]`,
		`[{"explode":"items"}]`,
	} {
		p := mustCompile(t, steps, options)
		for _, record := range []string{order, `{"email":"\"}"}`} {
			document, fault := converter.FromJSON(nil, []byte(record))
			testkit.Equal(t, fault, nil)
			want, _, err := p.NewRunner().Run(nil, &expr.Record{Document: document})
			testkit.Must(t, err)
			r := p.NewRunner()
			r.FieldEnds = converter.FieldEnds()
			testkit.Equal(t, len(r.FieldEnds), len(options.Input.Plan.Fields))
			got, _, err := r.Run(nil, &expr.Record{Document: document})
			testkit.Must(t, err)
			testkit.Equal(t, string(got), string(want))
		}
	}
}
