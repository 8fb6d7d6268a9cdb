package sourcerunner

// One rule says which files are loaded:
//
// A file is known by its name and its unpacked content, and each of its records is loaded once, also if the file
// grows or is moved (identify.go). Its changes count as made when it first appeared, so that loading it late
// overwrites no later change (load.go). Nothing is loaded again, or from before the hub took over from another
// (takeover.go), until an operator asks for a replay (replay.go).
//
// Going by modification times would be simpler, but a copy of the folder changes them all, and every old record would
// then overwrite its key again.

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine/catalog"
	"github.com/freshet-hub/freshet/source"
)

const (
	// filesByName has a record for each file, under its source and its name.
	filesByName = catalog.Table[file](catalog.Objects)
	// filesByContent has the same record under its source, fingerprint and name, so that it is found after a move.
	filesByContent = catalog.Table[file](catalog.Contents)
)

// These are the indexes of file.Fingerprints.
const (
	current = iota
	previous
)

// file is the catalog's record of a file.
type file struct {
	listed
	pendingLoad

	// Fingerprints has that of the file's content, and that of the previous content under this name, which may yet
	// turn up under another.
	Fingerprints []string `json:"prints,omitempty"`
	// Cursor names the cursor that counts the file's loaded records, if that is not the file's name.
	Cursor string `json:"cursor,omitzero"`
	// Grown says that the cursor counts records of an earlier content, which are not loaded again.
	Grown bool `json:"grown,omitzero"`
	// Origin is what the ids of its rows derive from in a stream with no key. It is zero if those ids are unknown.
	Origin change.Version `json:"id,omitzero"`
	// Appeared is when the file's latest records appeared, and orders a replay.
	Appeared time.Time `json:"taken,omitzero"`
	// Existed is the earliest sign of the file. If the hub took over later, its predecessor may have loaded the file.
	Existed time.Time `json:"owned,omitzero"`
}

// listed is a file as the hub last found it. It says when to read the file, but not which file it is.
type listed struct {
	Name       string    `json:"name,omitzero"`
	Generation string    `json:"generation"`
	Written    time.Time `json:"written,omitzero"`
	// Postponed becomes the Due of a newer generation that could not be opened yet.
	Postponed change.Version `json:"postponed,omitzero"`
	// LegacyHold is only in records of the first release; see upgrade.go.
	LegacyHold string `json:"held,omitzero"`
}

// pendingLoad is the state of a load that has not ended. It is zero once the file is loaded.
type pendingLoad struct {
	// Unfinished says that the file has records to load.
	Unfinished bool `json:"unfinished,omitzero"`
	// Replay says that an operator has asked to load the file from its start.
	Replay bool `json:"replay,omitzero"`
	// ReplayedAt is the version at which the operator asked for that.
	ReplayedAt change.Version `json:"replayed_at,omitzero"`
	// EarlierIDs is the most ids that a load of the file has used before this replay; see upload.EarlierRows.
	EarlierIDs int `json:"earlier_ids,omitzero"`
	// Uncounted is how many bytes at the file's start the first release has loaded without leaving a cursor.
	Uncounted int64 `json:"uncounted,omitzero"`
	// Due is the version at which the file should have been loaded, and is set once later files may overtake it.
	Due change.Version `json:"place,omitzero"`
	// HeldAt is the Revision at which the file was held. The file is tried again once that has changed.
	HeldAt string `json:"under,omitzero"`
	// Refused says that the stream has refused the content, so that a replay still compares it with earlier files.
	Refused bool `json:"refused,omitzero"`
}

// interrupted reports whether the load began and neither ended nor was held.
func (p *pendingLoad) interrupted() bool { return p.Unfinished && p.HeldAt == "" }

// vacated is the generation of a name whose file has moved to another.
const vacated = "-"

// exists reports whether the record is that of a file which the hub has read.
func (f *file) exists() bool { return f.Generation != "" && f.Generation != vacated }

// recordName returns the name in the catalog of something that belongs to this source.
func (s *Source) recordName(name string) string { return s.name + "/" + name }

// readFile returns the record of a name, which is empty if there is none. It always has both Fingerprints.
func (s *Source) readFile(name string) (file, error) {
	stored, err := filesByName.Get(s.catalog(), s.recordName(name), time.Time{})
	f := *cmp.Or(stored, new(file))
	f.Fingerprints = append(f.Fingerprints, "", "")[:2]
	return f, err
}

// Revision implements source.Intake.
func (s *Source) Revision() string {
	targets, err := s.targets()
	if err != nil {
		return ""
	}
	return fmt.Sprint(targets[0].Fingerprint(), s.definition.Format, s.definition.Replay)
}

// Ordered implements source.Intake.
func (s *Source) Ordered() bool {
	targets, err := s.targets()
	return err != nil || !targets[0].Template.Keyless || s.definition.Mode == source.Snapshot
}

// Wants implements source.Intake. A held file is also wanted when its report has expired, so that it gets a new one.
func (s *Source) Wants(name, generation string) (wanted bool, appeared time.Time, err error) {
	f, err := s.readFile(name)
	switch {
	case f.Replay && f.HeldAt == "":
		return true, f.Appeared, err
	case f.Generation != generation:
		return true, time.Time{}, err
	case f.HeldAt == "":
		return f.Unfinished || f.LegacyHold == heldAfterRestore, f.Appeared, err
	}
	report, err := reports.Get(s.catalog(), s.recordName(name), s.clock.Now())
	return report == nil || f.HeldAt != s.Revision(), f.Appeared, err
}

// Postpone implements source.Intake.
func (s *Source) Postpone(ctx context.Context, name string) error {
	f, err := s.readFile(name)
	if err != nil || !f.Postponed.IsZero() {
		return err
	}
	f.Postponed, err = s.barrier(ctx)
	if err != nil {
		return err
	}
	return s.write(ctx, filesByName.Put(s.recordName(name), f))
}

// Object implements source.Intake.
func (s *Source) Object(ctx context.Context, object source.Object) error {
	// The revision is read before the stream, so that a file which is held at it misses no change of the stream.
	revision := s.Revision()
	targets, err := s.targets()
	if err != nil {
		return err
	}
	err = s.newFileLoad(object, targets[0]).run(ctx, revision)
	s.fileFailed.Store(err != nil && ctx.Err() == nil)
	if err != nil {
		return fmt.Errorf("%s: %w", object.Name, err)
	}
	return nil
}
