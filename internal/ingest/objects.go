package ingest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/commitlog"
	"github.com/freshet-hub/freshet/internal/source"
	"github.com/freshet-hub/freshet/internal/stream"
)

const (
	// objects are named by their source and their own name. The source's name alone
	// has the newest one that was loaded into a stream with a key, or as a snapshot.
	objects    = catalog.Table[loaded](catalog.Objects)
	reports    = catalog.Table[string](catalog.Reports)
	maxReports = 100

	touchIt = "to load it all the same, touch it or upload it again"
)

// Why an object was left unloaded until it is touched. The words are stored.
const (
	heldAsTwin       = "twin"
	heldAfterRestore = "restore"
)

type loaded struct {
	Generation string `json:"generation"`
	// Under is set for one that could not be read. It is a print of the settings, with
	// any others of which it is tried again.
	Under string `json:"under,omitzero"`
	Held  string `json:"held,omitzero"`
	// Cursor is the name of its cursor, if that is not its own name.
	Cursor string `json:"cursor,omitzero"`
	// Prints are those of its last contents, the newest first.
	Prints []string `json:"prints,omitempty"`
	// Name and Written are set for the source's newest.
	Name    string    `json:"name,omitzero"`
	Written time.Time `json:"written,omitzero"`
}

func (l *loaded) print() string {
	if len(l.Prints) == 0 {
		return ""
	}
	return l.Prints[0]
}

// settingsPrint is equal for equal ways to read objects.
func (s *Source) settingsPrint(fed *stream.Stream) string { return fed.Print() + s.definition.Format }

// recall returns the record of an object, or with no name that of the newest. It is empty if there is none.
func (s *Source) recall(name string) (*loaded, error) {
	record, err := objects.Get(s.Partitions.Mirror(s.partition), strings.TrimSuffix(s.name+"/"+name, "/"), s.Partitions.Clock.Now())
	return cmp.Or(record, new(loaded)), err
}

// Wants implements source.Intake.
func (s *Source) Wants(name, generation string) (bool, error) {
	before, err := s.recall(name)
	if before.Generation != generation || before.Under == "" {
		return before.Generation != generation || before.Held == heldAfterRestore && s.definition.Replay, err
	}
	fed, err := s.fed()
	return err == nil && before.Under != s.settingsPrint(fed[0]), err
}

// visit is the handling of one generation of an object.
type visit struct {
	*Source
	object source.Object
	stream *stream.Stream
	// input has no body.
	input stream.Input
	// unread is the object's content, if it was opened and nothing has read it.
	unread *content

	before, newest *loaded
	// start is set if the object has grown from a known content.
	start *origin
	// record and records are written at the end, and note is then the object's report.
	record  loaded
	records []commitlog.Record
	note    error
}

// Object implements source.Intake.
func (s *Source) Object(ctx context.Context, object source.Object) error {
	wanted, err := s.Wants(object.Name, object.Generation)
	if err != nil || !wanted {
		return err
	}
	fed, err := s.fed()
	before, beforeErr := s.recall(object.Name)
	newest, newestErr := s.recall("")
	if err := cmp.Or(err, beforeErr, newestErr); err != nil {
		return err
	}
	v := &visit{Source: s, object: object, stream: fed[0], before: before, newest: newest}
	v.record = loaded{Generation: object.Generation, Cursor: before.Cursor, Prints: before.Prints}
	fault := v.describe()
	if fault == nil {
		fault, err = v.take(ctx)
	}
	if v.unread != nil {
		v.unread.close()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", object.Name, err)
	} else if fault != nil {
		v.note, v.record.Under = fault, s.settingsPrint(v.stream)
	}
	return v.conclude(ctx)
}

func (v *visit) snapshot() bool { return v.definition.Mode == source.Snapshot }

// grows reports whether the object's cursor is kept, so that it adds only its new records.
func (v *visit) grows() bool { return v.stream.Template.Keyless && !v.snapshot() }

// take loads the object, unless that would repeat or undo something.
func (v *visit) take(ctx context.Context) (fault, err error) {
	if done, err := v.trace(ctx); done || err != nil {
		return nil, err
	}
	older, retried := v.object.Written.Before(v.newest.Written), v.before.Generation == v.object.Generation
	if older && (v.snapshot() || retried) {
		v.note = fmt.Errorf("it is older than %s, and was not loaded since it would undo that; %s", v.newest.Name, touchIt)
		return nil, nil
	} else if v.repeats() {
		return v.holdAfterRestore(ctx)
	}
	if fault, err = v.loadNew(ctx); fault == nil && !older && !v.grows() {
		// A time in the future would keep out all that follows.
		written := slices.MinFunc([]time.Time{v.object.Written, v.Partitions.Clock.Now()}, time.Time.Compare)
		v.records = append(v.records, objects.Put(v.name, loaded{Name: v.object.Name, Written: written}))
	}
	return fault, err
}

// learn records the object as the origin of its content.
func (v *visit) learn(c *content) error {
	fingerprint, err := c.finish()
	if fingerprint == "" {
		return err
	}
	v.claim(fingerprint)
	return v.remember(fingerprint)
}

// conclude writes what became of the object. Its cursor goes too, unless it grows or
// will be tried again, so that all of its next generation is loaded.
func (v *visit) conclude(ctx context.Context) error {
	name := v.name + "/" + v.object.Name
	report := reports.Delete(name)
	if v.note != nil {
		v.health.Logger.Warn("an object was not loaded in full", "object", v.object.Name, "reason", v.note)
		report = catalog.Report(v.name, v.object.Name, strings.TrimPrefix(v.note.Error(), v.object.Name+" "), v.Partitions.Clock.Now())
	}
	records := slices.Concat(v.records, []commitlog.Record{report, objects.Put(name, v.record)})
	if v.snapshot() || v.grows() || v.record.Under != "" {
		return v.Partitions.Write(ctx, v.partition, nil, records...)
	}
	return v.Streams.Forget(ctx, v.stream, v.uploader(), v.partition, records...)
}

func (s *Source) reports() (texts []string) {
	err := reports.Scan(s.Partitions.Mirror(s.partition), reports.Span(s.name+"/"), func(_ string, text *string) bool {
		texts = append(texts, *text)
		return len(texts) < maxReports
	})
	if err != nil {
		return []string{err.Error()}
	}
	return texts
}
