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

// BenchmarkFiveSteps runs the steps of BenchmarkLoadTransformed, as an upload does.
func BenchmarkFiveSteps(b *testing.B) {
	options := typed(b, `syntax = "proto3"; message Order { int64 id = 1; string customer = 2; string email = 3;
		string country = 4; int32 quantity = 5; double price = 6; bool paid = 7; string note = 8; }`)
	r := mustCompile(b, `[{"where":"quantity > 0"},{"set":{"total":"quantity * price"}},
		{"set":{"email":"sha256(lower(email))"}},{"rename":{"customer":"name"}},{"drop":["note"]}]`,
		options).NewRunner()
	converter, err := schema.NewConverter(options.Input.Plan, wire.Reading{})
	testkit.Must(b, err)
	document, fault := converter.FromJSON(nil, []byte(`{"id":123456,"customer":"Customer 654321",
		"email":"user123456@example.com","country":"DE","quantity":12,"price":345.67,"paid":true,"note":"gift wrap"}`))
	testkit.Equal(b, fault, nil)
	r.FieldEnds = converter.FieldEnds()
	record := &expr.Record{Document: document}
	var buffer []byte
	for b.Loop() {
		if buffer, _, err = r.Run(buffer[:0], record); err != nil {
			b.Fatal(err)
		}
	}
}
