package upload_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/testing/streamtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

func editField(t *testing.T, r *streamtest.Rig, edit wire.FieldEdit) {
	t.Helper()
	_, err := r.Streams.EditField(t.Context(), "s", edit, streamtest.Allow)
	testkit.Must(t, err)
}

func TestJSONWithARenamedMemberIsHeldUntilTheFieldIsRenamed(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
		loadJSON(t, r, `{"id":1,"zip":"a","by":{"n":1}}`+"\n"+`{"id":2,"zip":"b","by":{"n":2}}`)
		r.Restart()
		const renamed = `{"id":1,"postcode":"c","by":{"n":1}}` + "\n" + `{"id":3,"postcode":"d","by":{"n":3}}`
		_, err := r.Upload(upload.Uploader{}, jsonLines(renamed))
		mustMention(t, err, "rename-field s zip postcode")
		testkit.Equal(t, r.Values()["s/1"], `{"id":1,"zip":"a","by":{"n":1}}`)
		testkit.Equal(t, len(r.Stream().Plan.Fields), 3)

		editField(t, r, wire.FieldEdit{Field: "zip", RenameTo: "postcode"})
		testkit.Equal(t, loadJSON(t, r, renamed).Accepted, 2)

		const nested = `{"id":1,"postcode":"c","by":{"m":1}}`
		_, err = r.Upload(upload.Uploader{}, jsonLines(nested))
		mustMention(t, err, "rename-field s by.n")
		allowed := jsonLines(nested)
		allowed.Options.MissingColumns = "allow"
		_, err = r.Upload(upload.Uploader{}, allowed)
		testkit.Must(t, err)
		testkit.Equal(t, loadJSON(t, r, nested).Accepted, 1)
	})
}

func TestSparseJSONIsNotTakenForARename(t *testing.T) {
	const dense = `{"id":1,"a":1}` + "\n" + `{"id":2,"a":2}`
	for name, inputs := range map[string][]string{
		"nothing is new":             {dense, `{"id":3}`},
		"the old member comes later": {dense, `{"id":3,"b":1}` + "\n" + `{"id":4,"a":1,"b":1}`},
		"the old member is optional": {dense, `{"id":3,"b":1}` + "\n" + `{"id":4}`},
		"the old member was sparse":  {dense + "\n" + `{"id":3}`, `{"id":4,"b":1}`},
		"the other member is known":  {`{"id":3,"b":1}`, dense, `{"id":4,"b":1}`},
		"one record is no evidence":  {`{"id":1,"a":1}`, `{"id":2,"b":1}`},
	} {
		streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
			defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
			for _, text := range inputs {
				if result, err := r.Upload(upload.Uploader{}, jsonLines(text)); err != nil || result.Rejected > 0 {
					t.Errorf("%s: %v, %v", name, result.Errors, err)
				}
			}
		})
	}
}

// deliver loads each text as a broker's message.
func deliver(t *testing.T, r *streamtest.Rig, contentType string, texts ...string) {
	t.Helper()
	s := r.Stream()
	var messages []upload.Message
	for _, text := range texts {
		messages = append(messages, upload.Message{Stream: s, Body: []byte(text), ContentType: contentType, ID: text})
	}
	testkit.Must(t, r.Uploads.LoadMessages(t.Context(), streamtest.Root(), []*stream.Stream{s}, messages,
		func(*stream.Stream, int, int, int) {}))
}

// waysIn has the ways to send some JSON records.
var waysIn = map[string]func(*testing.T, *streamtest.Rig, []string){
	"one input": func(t *testing.T, r *streamtest.Rig, records []string) {
		loadJSON(t, r, strings.Join(records, "\n"))
	},
	"one batch of messages": func(t *testing.T, r *streamtest.Rig, records []string) {
		deliver(t, r, wire.JSON, records...)
	},
	"single messages": func(t *testing.T, r *streamtest.Rig, records []string) {
		for _, record := range records {
			deliver(t, r, wire.JSON, record)
		}
	},
}

func TestAMemberThatIsRenamedBetweenTwoRecordsBlanksNoField(t *testing.T) {
	for way, send := range waysIn {
		for path, shape := range map[string]string{
			"zip":       `{"id":%d,"%s":"%s"}`,
			"to.zip":    `{"id":%d,"to":{"%s":"%s"}}`,
			"stops.zip": `{"id":%d,"stops":[{"%s":"%s"}]}`,
		} {
			t.Run(way+" "+path, func(t *testing.T) {
				streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
					defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
					send(t, r, []string{fmt.Sprintf(shape, 1, "zip", "a")})
					r.Restart()
					send(t, r, []string{fmt.Sprintf(shape, 2, "zip", "b"), fmt.Sprintf(shape, 1, "postcode", "c")})
					mustMention(t, r.RejectedRecords(), "rename-field s "+path)
					testkit.Equal(t, r.Retry(wire.RetryOptions{}).Accepted, 0)
					testkit.Equal(t, r.Values()["s/1"], fmt.Sprintf(shape, 1, "zip", "a"))

					editField(t, r, wire.FieldEdit{Field: path, RenameTo: "postcode"})
					testkit.Equal(t, r.Retry(wire.RetryOptions{}).Accepted, 1)
					testkit.Equal(t, r.Values()["s/1"], fmt.Sprintf(shape, 1, "postcode", "c"))
				})
			})
		}
	}
}

// events returns some records of one event type, which has one member of its own.
func events(shape string, firstID, count int, eventType, member string) (records []string) {
	for id := firstID; id < firstID+count; id++ {
		records = append(records, fmt.Sprintf(shape, id, eventType, member))
	}
	return records
}

func TestANewTypeOfEventBringsItsOwnMembers(t *testing.T) {
	for way, send := range waysIn {
		for _, shape := range []string{
			`{"id":%d,"type":"%s","%s":"x"}`,
			`{"id":%d,"type":"track","event":"%s","properties":{"%s":"x"}}`,
			`{"id":%d,"parts":[{"partType":"%s","%s":"x"}]}`,
		} {
			t.Run(way+" "+shape, func(t *testing.T) {
				streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
					defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
					send(t, r, events(shape, 0, 3, "view", "url"))
					send(t, r, events(shape, 3, 3, "scroll", "url"))
					r.Restart()
					send(t, r, events(shape, 6, 1, "click", "target"))
					// This run makes url regular again, but not for clicks.
					for id := 7; id < 119; id += 16 {
						send(t, r, events(shape, id, 16, "view", "url"))
					}
					send(t, r, events(shape, 119, 1, "click", "button"))
					testkit.Equal(t, len(r.Values()), 120)
				})
			})
		}
	}
}

func TestARenameIsNoticedAmongEventsEvenIfANewTypeShowsItFirst(t *testing.T) {
	const shape = `{"id":%d,"type":"%s","%s":"x"}`
	for name, renamed := range map[string][]string{
		"a known type":           events(shape, 1, 1, "view", "page"),
		"a new and a known type": append(events(shape, 1, 40, "click", "page"), events(shape, 0, 1, "view", "page")...),
		"the type itself":        {`{"id":1,"category":"view","url":"x"}`},
	} {
		t.Run(name, func(t *testing.T) {
			streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
				defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
				loadJSON(t, r, strings.Join(events(shape, 0, 120, "view", "url"), "\n"))
				_, err := r.Upload(upload.Uploader{}, jsonLines(strings.Join(renamed, "\n")))
				mustMention(t, err, "rename-field s ")
			})
		})
	}
}

func TestARenameIsNoticedAmongSinglePostsEvenIfTheNewMemberIsNullAtFirst(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
		loadJSON(t, r, `{"id":1,"zip":"a"}`)
		loadJSON(t, r, `{"id":2,"zip":"b"}`)
		loadJSON(t, r, `{"id":3,"postcode":null}`)
		_, err := r.Upload(upload.Uploader{}, jsonLines(`{"id":1,"postcode":"c"}`))
		mustMention(t, err, "rename-field s zip")
	})
}

func TestAColumnThatIsRenamedAmongMessagesIsRejectedUntilItsAbsenceIsAllowed(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
		deliver(t, r, wire.CSV, "id,zip\n1,a\n", "id,zip\n2,b\n", "id,postcode\n1,c\n")
		mustMention(t, r.RejectedRecords(), "rename-field s zip")
		testkit.Equal(t, r.Retry(wire.RetryOptions{}).Accepted, 0)
		testkit.Equal(t, r.Retry(wire.RetryOptions{Reading: wire.Reading{MissingColumns: "allow"}}).Accepted, 1)
	})
}

func TestOptionalMembersComeAndGoAndOneBecomesRegularAfterALongRun(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 1))
		var records []string
		for id := range 130 {
			record := fmt.Sprintf(`{"id":%d`, id)
			for member := range 6 {
				if random.IntN(2+member*member) == 0 {
					record += fmt.Sprintf(`,"m%d":1`, member)
				}
			}
			if id == 0 || id > 20 {
				record += `,"zip":"a"`
			}
			records = append(records, record+"}")
		}
		streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
			defineAs(t, r, wire.Stream{Inferred: true, Key: "s/{id}"})
			waysIn["single messages"](t, r, records)
			testkit.Equal(t, len(r.Values()), len(records))
			deliver(t, r, wire.JSON, `{"id":1,"postcode":"b"}`)
			mustMention(t, r.RejectedRecords(), "rename-field s zip")
		})
	}
}

func TestAHiddenMemberThatIsRenamedInsideTheFirstInputHoldsIt(t *testing.T) {
	const text = `{"id":1,"email":"a@x"}` + "\n" + `{"id":2,"email":"b@x"}` + "\n" + `{"id":3,"mail":"c@x"}`
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		definition := wire.Stream{Inferred: true, Key: "s/{id}", Transform: wire.Transform{{Drop: []string{"email"}}}}
		defineAs(t, r, definition)
		_, err := r.Upload(upload.Uploader{}, jsonLines(text))
		mustMention(t, err, "line 3: a transform hides email")
		definition.Transform = wire.Transform{{Drop: []string{"email", "mail"}}}
		defineAs(t, r, definition)
		testkit.Equal(t, loadJSON(t, r, text).Accepted, 3)
	})
}

func TestAFieldWithClearValuesIsNotMergedWithAMaskedOne(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		defineAs(t, r, wire.Stream{
			Key:       "s/{id}",
			Schema:    `syntax = "proto3"; message R { int64 id = 1; string email = 2; string mail = 3; }`,
			Transform: wire.Transform{{Set: wire.Assignments{{Field: "email", Value: "substr(email, 1, 1)"}}}},
		})
		loadJSON(t, r, `{"id":1,"mail":"ann@example.com"}`)
		for from, to := range map[string]string{"mail": "email", "email": "mail"} {
			_, err := r.Streams.EditField(t.Context(), "s", wire.FieldEdit{Field: from, RenameTo: to}, streamtest.Allow)
			mustMention(t, err, "drop-field s mail")
		}
		editField(t, r, wire.FieldEdit{Field: "mail", Drop: true})
		testkit.Equal(t, strings.Contains(r.Values()["s/1"], "ann@"), false)
	})
}
