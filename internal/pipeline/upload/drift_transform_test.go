package upload_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/testing/streamtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// runInferred runs a test on an inferred stream with some steps, which has loaded one record.
func runInferred(t *testing.T, steps, first string, test func(t *testing.T, r *streamtest.Rig)) {
	t.Helper()
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		definition := wire.Stream{Inferred: true, Key: "s/{id}"}
		testkit.Must(t, json.Unmarshal([]byte(steps), &definition.Transform))
		defineAs(t, r, definition)
		testkit.Equal(t, loadJSON(t, r, first).Accepted, 1)
		test(t, r)
	})
}

func TestAHiddenFieldThatTheSenderRenamesIsNeverStored(t *testing.T) {
	const first = `{"id":1,"email":"a@x","who":{"n":1,"phone":"p@1"}}`
	for _, steps := range []string{
		`[{"set":{"email":"length(email)","who.phone":"length(who.phone)"}}]`,
		`[{"drop":["email","who.phone"]}]`,
		`[{"rename":{"email":"m"}},{"set":{"n":"length(m)"}},{"drop":["m","who.phone"]}]`,
	} {
		runInferred(t, steps, first, func(t *testing.T, r *streamtest.Rig) {
			for _, input := range []upload.Input{
				jsonLines(`{"id":2,"e_mail2":"b@x","who":{"phone":"p@2"}}`),
				jsonLines(`{"id":2,"email":null,"mail":"b@x","who":{"phone":"p@2"}}`),
				jsonLines(`{"id":2,"email":"b@x","mail":"b@x","who":{"phone":"p@2"}}`),
				jsonLines(`{"id":2,"mail":"b@x"}` + "\n" + `{"id":3,"email":"c@x","who":{"phone":"p@3"}}`),
				jsonLines(`{"id":2,"email":"b@x","who":{"tel":"p@2"}}`),
				streamtest.CSV("id,mail,who.phone\n2,b@x,p@2\n"),
			} {
				input.Options.NewColumns = wire.NewColumnsAdd
				input.Options.MissingColumns = "allow"
				result, err := r.Upload(upload.Uploader{}, input)
				mustMention(t, fmt.Sprint(result.Errors, err), "rename-field")
			}
			// This spelling still names the field.
			testkit.Equal(t, loadJSON(t, r, `{"id":5,"e_mail":"e@x"}`).Accepted, 1)
			s := r.Stream()
			message := upload.Message{Stream: s, Body: []byte(`{"id":4,"mail":"d@x"}`), ContentType: wire.JSON}
			testkit.Must(t, r.Uploads.LoadMessages(t.Context(), streamtest.Root(), []*stream.Stream{s},
				[]upload.Message{message}, func(*stream.Stream, int, int, int) {}))
			testkit.Equal(t, r.Retry(wire.RetryOptions{}).Accepted, 0)

			editField(t, r, wire.FieldEdit{Field: "email", RenameTo: "mail"})
			r.Retry(wire.RetryOptions{})
			mustMention(t, r.Values()["s/4"], `"id":4`)
			if stored := fmt.Sprint(r.Values()); strings.Contains(stored, "@") {
				t.Errorf("%s stores %s", steps, stored)
			}
		})
	}
}

func TestANewMemberWithACopyOfAHiddenValueIsNeverStored(t *testing.T) {
	const hidden = `"email":"ann@example.com","phones":["555-0100","555-0101"]`
	runInferred(t, `[{"drop":["email","phones"]}]`, `{"id":1,`+hidden+`}`, func(t *testing.T, r *streamtest.Rig) {
		for _, added := range []string{
			`"contact":{"name":"Ann","email":"Ann@example.com"}`,
			`"emails":["ann\u0040example.com","other@example.com"]`,
			`"from":"Ann <ann@example.com>"`,
			`"phone":"555-0100"`,
			`"numbers":["555-0100","555-0101"]`,
			`"type":"invite","to":"ann@example.com"`,
		} {
			result := loadJSON(t, r, `{"id":2,`+hidden+`,`+added+`}`)
			mustMention(t, result.Errors, "or hold a copy of it")
		}
		loadJSON(t, r, `{"id":2,`+hidden+`,"plan":{"tags":["a"]}}`)
		testkit.Equal(t, r.Values()["s/2"], `{"id":2,"plan":{"tags":["a"]}}`)
	})
}

func TestANewColumnPassesATransformUnlessThatKeepsOthers(t *testing.T) {
	for steps, want := range map[string]string{
		`[{"drop":["email"]}]`:  `{"id":2,"n":2,"note":"x"}`,
		`[{"keep":["id","n"]}]`: `{"id":2,"n":2}`,
	} {
		runInferred(t, steps, `{"id":1,"n":1,"email":"a@x"}`, func(t *testing.T, r *streamtest.Rig) {
			r.Load("id,n,email,note\n2,2,b@x,x\n")
			testkit.Equal(t, r.Values()["s/2"], want)
		})
	}
	runInferred(t, `[{"keep":["id"]}]`, `{"id":1,"email":"a@x"}`, func(t *testing.T, r *streamtest.Rig) {
		loadJSON(t, r, `{"id":2,"mail":"b@x"}`)
		testkit.Equal(t, r.Values()["s/2"], `{"id":2}`)
	})
}

func TestStepsFollowAFieldThatIsRenamedOrDropped(t *testing.T) {
	const steps = `[{"where":"qty > 0"},{"set":{"twice":"qty * 2"}}]`
	runInferred(t, steps, `{"id":1,"qty":1,"note":"a"}`, func(t *testing.T, r *streamtest.Rig) {
		r.Load("id,qty,note\n2,2,b\n")
		_, err := r.Upload(upload.Uploader{}, streamtest.CSV("id,count,note\n3,3,c\n"))
		mustMention(t, err, "rename-field")
		editField(t, r, wire.FieldEdit{Field: "qty", RenameTo: "count"})
		r.Restart()
		r.Load("id,count,note\n3,3,c\n")

		editField(t, r, wire.FieldEdit{Field: "note", Drop: true})
		r.Load("id,count\n4,4\n") // The sender has dropped the column too.
		editField(t, r, wire.FieldEdit{Field: "count", Drop: true})
		_, err = r.Upload(upload.Uploader{}, streamtest.CSV("id\n6\n"))
		mustMention(t, err, "no column for count") // The steps still read it.
		r.Load("id,count,note\n5,5,e\n")
		testkit.Equal(t, r.Values(), map[string]string{
			"s/1": `{"id":1,"twice":2}`,
			"s/2": `{"id":2,"twice":4}`,
			"s/3": `{"id":3,"twice":6}`,
			"s/4": `{"id":4,"twice":8}`,
			"s/5": `{"id":5,"twice":10}`,
		})
	})
}

func TestARenamedFieldHasItsNewNameInTheStepsAndKeepsItsNumber(t *testing.T) {
	const steps = `[{"where":"(qty) > 0 and note != 'qty'"},{"set":{"qty":"qty * qty"}},{"keep":["id","qty"]}]`
	runInferred(t, steps, `{"id":1,"qty":2,"note":"a"}`, func(t *testing.T, r *streamtest.Rig) {
		number := r.Stream().Output.Plan.Field("qty").Number
		editField(t, r, wire.FieldEdit{Field: "qty", RenameTo: "count"})
		r.Restart()
		got, err := json.Marshal(r.Stream().Transform)
		testkit.Must(t, err)
		testkit.Equal(t, string(got),
			`[{"where":"(count) > 0 and note != 'qty'"},{"set":{"count":"count * count"}},{"keep":["id","count"]}]`)
		testkit.Equal(t, r.Stream().Output.Plan.Field("count").Number, number)
		testkit.Equal(t, r.Values()["s/1"], `{"id":1,"count":4}`)
	})
}
