package sinkrunner_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/tabletest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func TestAFieldThatASinkHidesIsNotDeliveredUnderANewName(t *testing.T) {
	const settings = `
streams:
  - {name: s, key: 'a/s/{id}'}
sinks:
  - {name: typed, stream: s, url: 'target:typed', transform: [set: {email: length(email)}, drop: [who.phone]]}
  - {name: wide, keys: '**', url: 'target:wide', transform: [drop: [who.phone, %s]]}
`
	h := hubtest.Start(t, fmt.Sprintf(settings, "email"))
	post := func(record string) wire.Upload {
		result, err := h.Upload(t.Context(), "s", hubtest.Input(wire.JSON, record))
		testkit.Must(t, err)
		return result
	}
	post(`{"id":1,"email":"a@x","who":{"n":1,"phone":"p@1"}}`)
	for record, hidden := range map[string]string{
		`{"id":2,"mail":"b@x","who":{"n":1,"phone":"p@2"}}`: "email",
		`{"id":3,"email":"c@x","who":{"n":1,"tel":"p@3"}}`:  "who.phone",
	} {
		testkit.Equal(t, strings.Contains(fmt.Sprint(post(record).Errors), "a sink's transform hides "+hidden), true)
	}
	testkit.Equal(t, post(`{"id":4,"email":"d@x","who":{"phone":"p@4"},"note":"new"}`).Accepted, 1)

	_, err := h.EditField(t.Context(), "s", wire.FieldEdit{Field: "email", RenameTo: "mail"})
	testkit.Must(t, err)
	post(`{"id":5,"mail":"e@x"}`)
	testkit.Equal(t, strings.Contains(h.AwaitSink("wide", wire.Failed).Error, "renamed to mail"), true)
	h.Reconfigure(fmt.Sprintf(settings, "email, mail"))
	for _, name := range []string{"typed", "wide"} {
		h.AwaitSink(name, wire.Live)
		got := fmt.Sprint(h.Target(name).Changes())
		if strings.Contains(got, "@") || !strings.Contains(got, "a/s/5") {
			t.Errorf("%s got %s", name, got)
		}
	}
}

func TestASinkStopsBeforeItDeliversAHiddenColumnThatItsTableMayHaveRenamed(t *testing.T) {
	const settings = `
sinks:
  - {name: typed, stream: shop.orders, keys: 'shop/orders/**', url: 'target:typed', transform: [drop: [%s]]}
  - {name: wide, keys: 'shop/**', url: 'target:wide', transform: [drop: [%[1]s]]}
`
	h := hubtest.Start(t, fmt.Sprintf(settings, "email"))
	write := func(columns, id, row string) {
		_, err := h.Commit(t.Context(), tabletest.Commit(tabletest.Orders(columns), map[string]string{id: row}))
		testkit.Must(t, err)
	}
	sinks := []string{"typed", "wide"}
	write("email text", "1", `{"id":1,"email":"a@x"}`)
	write("email text; n int64", "2", `{"id":2,"email":"b@x","n":1}`)
	for _, name := range sinks {
		h.AwaitSink(name, wire.Live)
	}
	write("mail text; n int64", "3", `{"id":3,"mail":"c@x","n":1}`)
	for _, name := range sinks {
		testkit.Equal(t, strings.Contains(h.AwaitSink(name, wire.Failed).Error, "renamed to mail"), true)
	}
	h.Reconfigure(fmt.Sprintf(settings, "email, mail"))
	write("mail text; n int64; added bool", "4", `{"id":4,"mail":"d@x","added":true}`)
	for _, name := range sinks {
		h.AwaitSink(name, wire.Live)
		got := fmt.Sprint(h.Target(name).Changes())
		if strings.Contains(got, "@") || !strings.Contains(got, `"added":true`) {
			t.Errorf("%s got %s", name, got)
		}
	}
}
