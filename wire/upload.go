package wire

import (
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

// StreamInfo is a stream's definition as the hub has stored it.
type StreamInfo struct {
	Name string `json:"name"`
	Stream
	// Keys matches every key that the stream can write.
	Keys keyexpr.Expr `json:"keys"`
	// Declared is true if the stream is defined in the configuration file.
	Declared bool `json:"declared,omitzero"`
	// View is true if the name belongs to a view. The schema and the key then describe its rows, and it takes no input.
	View bool `json:"view,omitzero"`
}

// The modes of an upload, which decide what happens to the keys that its stream already has.
const (
	// ModeAppend keeps the existing keys. It is the default.
	ModeAppend = "append"
	// ModeReplace also deletes the stream's keys that are not in the upload.
	ModeReplace = "replace"
	// ModeFirst is like ModeAppend, but is refused by a keyless stream that already has records, because loading a
	// file there again would duplicate them.
	ModeFirst = "first"
)

// UploadOptions are the query parameters of an upload.
type UploadOptions struct {
	Reading
	// File names the input in errors and rejected records.
	File string `json:"file,omitzero"`
	Mode string `json:"mode,omitzero"`
	// To is a comma-separated list of the only sinks that receive the records.
	To string `json:"to,omitzero"`
	// Force lets ModeReplace delete most of the stream's keys.
	Force bool `json:"force,omitzero"`
	// DryRun checks the records and writes nothing.
	DryRun bool `json:"dry_run,omitzero"`
	// CountKeys asks for Upload.SharedKeys.
	CountKeys bool `json:"count_keys,omitzero"`
	// StopIfAmbiguous ends the upload at a cell that can be read in two ways, instead of rejecting the record. The
	// client can then choose an interpretation and resume.
	StopIfAmbiguous bool `json:"stop_if_ambiguous,omitzero"`
	// KeepGoing continues even if the first hundred records all fail in the same way.
	KeepGoing bool `json:"keep_going,omitzero"`
	// LineOffset is added to the line of each record, for an input that is a part of a longer one.
	LineOffset int `json:"line_offset,omitzero"`
}

// Earlier is what a stream remembers of its earlier inputs. The next input is checked against it.
type Earlier struct {
	// Fields are the paths of the fields for which the previous table had columns.
	Fields []string `json:"fields,omitempty"`
	// Members counts the members of the latest records.
	Members *MemberRun `json:"member_runs,omitempty"`
	// HiddenBySinks has the paths of the stored records that the transforms of sinks drop or overwrite.
	HiddenBySinks []string `json:"hidden_by_sinks,omitempty"`
	// Columns holds the decimal marks and date orders of the earlier inputs, in the form of Reading.Columns.
	Columns []string `json:"columns,omitempty"`
}

// MemberRun says how regularly a sample of a stream's records has had a member. The outermost stands for the records.
type MemberRun struct {
	// Run counts, up to a limit, the latest records in a row that had the member.
	Run int `json:"run"`
	// Optional says that a record has lacked the member since it first appeared.
	Optional bool `json:"optional,omitzero"`
	// EventTypes has, up to a limit, a hash of each event type among the records of the run.
	EventTypes []uint32 `json:"event_types,omitempty"`
	// Members has the members of the objects that this one holds, by name.
	Members map[string]*MemberRun `json:"members,omitempty"`
}

// RetryOptions are the query parameters of a retry of rejected records.
type RetryOptions struct {
	Reading
	// Force also writes records that are too old to tell whether their keys were deleted since.
	Force bool `json:"force,omitzero"`
}

// MaxListedErrors is the maximum number of errors that an Upload lists.
const MaxListedErrors = 100

// Upload is the response to an upload. Its counts include earlier attempts with the same Idempotency-Key.
type Upload struct {
	Accepted int           `json:"accepted"`
	Rejected int           `json:"rejected"`
	Errors   []RecordError `json:"errors"`
	// Filtered counts the records of which the stream's transform left nothing.
	Filtered int `json:"filtered,omitzero"`
	// Outputs is how many records the accepted ones became. It is zero unless that is more than Accepted.
	Outputs int `json:"outputs,omitzero"`
	// Resumed is how many records earlier attempts had consumed.
	Resumed int `json:"resumed,omitzero"`
	// Outdated is set if nothing was written because earlier attempts had loaded the whole input, although the stream
	// no longer holds what this attempt would write. It describes what has changed since.
	Outdated string `json:"outdated,omitzero"`
	// SharedKeys is how many records had the key of an earlier one. It is exact
	// up to 1.5 million keys, and a lower bound past that.
	SharedKeys int `json:"shared_keys,omitzero"`
	// Replace is set for ModeReplace.
	Replace *Replacement `json:"replace,omitzero"`
	// Notes describe what was skipped, such as lines above the header.
	Notes []string `json:"notes,omitempty"`
	// Position is the position of the last commit, if there was one.
	Position change.Position `json:"position,omitzero"`
}

// Replacement counts what a ModeReplace upload did to the stream's keys.
type Replacement struct {
	Written   int `json:"written"`
	Unchanged int `json:"unchanged"`
	Deleted   int `json:"deleted"`
	// Cleared counts the rejected records of earlier inputs that the replacement discards.
	Cleared int `json:"cleared,omitzero"`
	// Withheld counts the keys that are absent from the upload but were not deleted. Why gives the reason.
	Withheld int    `json:"withheld,omitzero"`
	Why      string `json:"why,omitzero"`
}

// RecordError says where and why a record was rejected.
type RecordError struct {
	// Line counts from 1. In Protobuf input it counts messages.
	Line   int    `json:"line"`
	Field  string `json:"field,omitzero"`
	Reason string `json:"reason"`
}

// Rejected is a record that a stream kept because it could not read it.
type Rejected struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	File string    `json:"file,omitzero"`
	RecordError
	// Header is the header line of the record's table.
	Header string `json:"header,omitzero"`
	// Raw is the record as it was received. RawBase64 is set instead if the record is not text.
	Raw       string `json:"raw,omitzero"`
	RawBase64 []byte `json:"raw_base64,omitzero"`
	// Cut is true if only the start of an oversized record was kept.
	Cut bool `json:"cut,omitzero"`
	// Hidden is true if the record may hold values that a transform hides, so that only an admin may read it.
	Hidden bool `json:"hidden,omitzero"`
}

// RejectedPage is one page of a stream's rejected records, oldest first.
type RejectedPage struct {
	Rejected []Rejected `json:"rejected"`
	Token    string     `json:"token,omitzero"`
}

// Retry is the response to retrying or dropping rejected records.
type Retry struct {
	Accepted int `json:"accepted"`
	// Superseded counts the records that are valid now, but were discarded because their key has a newer value.
	Superseded int `json:"superseded"`
	Dropped    int `json:"dropped"`
	// Filtered counts the records of which the stream's transform left nothing. They are no longer kept.
	Filtered int `json:"filtered,omitzero"`
	// Rejected counts the records that failed again. They are kept with their new reasons.
	Rejected int           `json:"rejected"`
	Errors   []RecordError `json:"errors"`
}
