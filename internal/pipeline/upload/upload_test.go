package upload_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/commitlog"
	"github.com/freshet-hub/freshet/internal/pipeline/upload"
	"github.com/freshet-hub/freshet/internal/testing/memlog"
	"github.com/freshet-hub/freshet/internal/testing/streamtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

const idAndN = "int32 id = 1; int32 n = 2;"

// numbered returns a table for idAndN whose rows are numbered from zero.
func numbered(rows int) string {
	var csv strings.Builder
	csv.WriteString("id,n\n")
	for id := range rows {
		fmt.Fprintf(&csv, "%d,%[1]d\n", id)
	}
	return csv.String()
}

// writerOf returns a caller who may write some keys.
func writerOf(name, keys string) *auth.Caller {
	return auth.NewCaller(name, wire.Rights{Write: []keyexpr.Expr{keyexpr.MustParse(keys)}})
}

// failAppendsAfter makes a log fail every append after some number of them.
func failAppendsAfter(log *memlog.Log, n int) {
	log.OnAppend(func([]commitlog.Entry) error {
		n--
		if n < 0 {
			return errors.New("the disk has failed")
		}
		return nil
	})
}

func TestEachRecordIsAcceptedOrRejectedWithItsLine(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		r.Define("s/{id}", idAndN)
		input := streamtest.CSV("id,n\n1,1\n2,x\n1,3\n")
		input.Options.CountKeys = true
		result, err := r.Upload(upload.Uploader{}, input)
		testkit.Must(t, err)
		testkit.Equal(t, []int{result.Accepted, result.Rejected, result.SharedKeys}, []int{2, 1, 1})
		testkit.Equal(t, []any{result.Errors[0].Line, result.Errors[0].Field}, []any{3, "n"})
		testkit.Equal(t, r.Values(), map[string]string{"s/1": `{"id":1,"n":3}`})
		testkit.Equal(t, r.RejectedRecords()[0].Raw, "2,x")
	})
}

func TestAnInputWhoseFirstRecordsAllFailLeavesNothingBehind(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		r.Define("s/{id}", idAndN)
		input := streamtest.CSV("id,n\n" + strings.Repeat("1,"+strings.Repeat("x", 5000)+"\n", 200))
		input.Options.File = "a.csv"
		_, err := r.Upload(upload.Uploader{}, input)
		testkit.ErrorHas(t, err, "a.csv line 2", "first 100 records all fail")
		testkit.Equal(t, len(r.RejectedRecords()), 0)
	})
}

func TestTheRecordsOfASlowInputAreLoggedAsTheyArrive(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		r.Define("s/{id}", idAndN)
		body, sender := io.Pipe()
		done := make(chan error)
		go func() {
			_, err := r.Upload(upload.Uploader{}, upload.Input{Body: body, ContentType: wire.JSONLines})
			done <- err
		}()
		for id := range 3 {
			fmt.Fprintf(sender, "{\"id\":%d}\n", id)
			time.Sleep(time.Second)
			testkit.Equal(t, len(r.Values()), id+1)
		}
		sender.Close()
		testkit.Must(t, <-done)
	})
}

func TestAnUploadStopsReadingWhileItsStorageIsDown(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		const rows = 20 * engine.BulkChanges
		r.Define("s/{id}", idAndN)
		r.Engines[0].Volume.SetDown(true)
		body := strings.NewReader(numbered(rows))
		unread := 0
		by := upload.Uploader{Stalled: func(wait func()) {
			unread = max(unread, body.Len())
			r.Engines[0].Volume.SetDown(false)
			wait()
		}}
		_, err := r.Upload(by, upload.Input{Body: body, ContentType: wire.CSV})
		testkit.Must(t, err)
		testkit.Equal(t, unread > int(body.Size())/4, true)
		testkit.Equal(t, len(r.Values()), rows)
	})
}

func TestAFailedUploadReportsOnlyWhatIsLogged(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		r.Define("s/{id}", idAndN)
		failAppendsAfter(r.Engines[0].Log, 1)
		result, err := r.Upload(upload.Uploader{}, streamtest.CSV(numbered(3*engine.BulkChanges)))
		testkit.Equal(t, err != nil, true)
		r.Engines[0].Log.OnAppend(nil)
		r.Restart()
		testkit.Equal(t, []int{result.Accepted, len(r.Values())}, []int{engine.BulkChanges, engine.BulkChanges})
	})
}

func TestAKeyThatTheCallerMayNotWriteEndsTheUpload(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		r.Define("s/{id}", idAndN)
		_, err := r.Upload(upload.Uploader{Caller: writerOf("narrow", "s/0")}, streamtest.CSV(numbered(2)))
		testkit.Equal(t, wire.CodeOf(err), wire.Forbidden)
		testkit.ErrorHas(t, err, "line 3")
		testkit.Equal(t, r.Values()["s/1"], "")
	})
}

func TestModeFirstRefusesASecondLoadIntoAStreamWithNoKey(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		r.Define("", idAndN)
		load := func(cursor string) error {
			input := streamtest.CSV(numbered(2))
			input.Options.Mode = wire.ModeFirst
			_, err := r.Upload(upload.Uploader{Cursor: cursor}, input)
			return err
		}
		testkit.Must(t, load("first"))
		testkit.Must(t, load("first"))
		testkit.ErrorHas(t, load("second"), "has records and no key")
		testkit.Equal(t, len(r.Values()), 2)
	})
}

func TestCountedValuesAreNotAddedAgain(t *testing.T) {
	streamtest.Run(t, func(t *testing.T, r *streamtest.Rig) {
		r.Define("", "int32 n = 1;")
		r.Load("n\n1\n1\n2\n")
		for _, dryRun := range []bool{false, true} {
			counts, err := r.Uploads.CountValues(t.Context(), r.Stream())
			testkit.Must(t, err)
			input := streamtest.CSV("n\n1\n1\n1\n")
			input.Options.DryRun = dryRun
			_, err = r.Upload(upload.Uploader{Existing: counts}, input)
			testkit.Must(t, err)
			testkit.Equal(t, []int{len(r.Values()), counts.Remaining()}, []int{4, 1})
			testkit.Must(t, counts.Close())
		}
	})
}

func TestAPreviewNeverShowsHalfARecord(t *testing.T) {
	s := streamtest.Compile(t, "s", "s/{id}", idAndN)
	data := []byte(`{"id":1,"n":1}` + "\n" + `{"id":2,"n":2`)
	sample := &wire.Sample{Data: data, ContentType: wire.JSONLines, Cut: true}
	preview, err := upload.Preview(t.Context(), s, sample, nil, nil)
	testkit.Must(t, err)
	testkit.Equal(t, []any{len(preview.Results), preview.Results[0].Key, len(preview.Errors)}, []any{1, "s/1", 0})
}
