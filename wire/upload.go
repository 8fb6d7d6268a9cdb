package wire

import (
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

// StreamInfo is a stream as the hub holds it.
type StreamInfo struct {
	Name string `json:"name"`
	Stream
	// Keys holds every key that the stream can write.
	Keys keyexpr.Expr `json:"keys"`
	// Declared says that the stream comes from the configuration file.
	Declared bool `json:"declared,omitzero"`
}

// What an upload does about the keys that its stream already has.
const (
	// ModeAppend leaves them. It is the default.
	ModeAppend = "append"
	// ModeReplace makes the stream's keys equal to the upload.
	ModeReplace = "replace"
	// ModeFirst is ModeAppend, except that it is refused by a stream that has
	// records and no key, whose rows it would double.
	ModeFirst = "first"
)

// UploadOptions are the query parameters of an upload.
type UploadOptions struct {
	Reading
	// File names the input in errors and rejected records.
	File string `json:"file,omitzero"`
	Mode string `json:"mode,omitzero"`
	// To lists, with commas between them, the only sinks that take the records.
	To string `json:"to,omitzero"`
	// Force lets ModeReplace delete most of the stream's keys.
	Force bool `json:"force,omitzero"`
	// DryRun checks the records and writes nothing.
	DryRun bool `json:"dry_run,omitzero"`
	// CountKeys asks for Upload.SharedKeys.
	CountKeys bool `json:"count_keys,omitzero"`
	// StopIfAmbiguous ends the upload at a cell with two readings, so that the
	// client can settle it and resume, in place of rejecting the record.
	StopIfAmbiguous bool `json:"stop_if_ambiguous,omitzero"`
	// KeepGoing reads on even when the first hundred records all fail alike.
	KeepGoing bool `json:"keep_going,omitzero"`
	// LineOffset is added to the line of each record, for an input that is a part of a longer one.
	LineOffset int `json:"line_offset,omitzero"`
}

// Earlier is what a stream compares its next input with.
type Earlier struct {
	// Fields are the paths of those that its previous table had columns for.
	Fields []string `json:"fields,omitempty"`
	// Columns has the decimal marks and date orders of its earlier inputs, as in Reading.
	Columns []string `json:"columns,omitempty"`
}

// RetryOptions are the query parameters of a retry of rejected records.
type RetryOptions struct {
	Reading
	// Force also writes records that are too old to tell whether their keys were deleted since.
	Force bool `json:"force,omitzero"`
}

// MaxListedErrors is how many errors the answer to an upload lists.
const MaxListedErrors = 100

// Upload is the answer to an upload. Its counts cover earlier tries under the
// same Idempotency-Key too.
type Upload struct {
	Accepted int           `json:"accepted"`
	Rejected int           `json:"rejected"`
	Errors   []RecordError `json:"errors"`
	// Resumed is how many records earlier tries had consumed.
	Resumed int `json:"resumed,omitzero"`
	// Outdated is set if earlier tries had loaded the whole input, so that nothing was written,
	// although the stream does not have what this one would write. It says what has changed since.
	Outdated string `json:"outdated,omitzero"`
	// SharedKeys is how many records had the key of an earlier one. It is exact
	// up to 1.5 million keys, and a lower bound past that.
	SharedKeys int `json:"shared_keys,omitzero"`
	// Replace is set for ModeReplace.
	Replace *Replacement `json:"replace,omitzero"`
	// Notes tell of what was passed over, such as lines above the header.
	Notes []string `json:"notes,omitempty"`
	// Position is that of the last commit, if there was one.
	Position change.Position `json:"position,omitzero"`
}

// Replacement counts what a ModeReplace upload did to the stream's keys.
type Replacement struct {
	Written   int `json:"written"`
	Unchanged int `json:"unchanged"`
	Deleted   int `json:"deleted"`
	// Cleared counts the rejected records of earlier inputs that go with it.
	Cleared int `json:"cleared,omitzero"`
	// Withheld counts the keys that are absent from the upload but were left, and Why says why.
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
	// Raw is the record as it came, or RawBase64 if that is not text.
	Raw       string `json:"raw,omitzero"`
	RawBase64 []byte `json:"raw_base64,omitzero"`
	// Cut says that only the start of an oversized record was kept.
	Cut bool `json:"cut,omitzero"`
}

// RejectedPage is rejected records, oldest first.
type RejectedPage struct {
	Rejected []Rejected `json:"rejected"`
	Token    string     `json:"token,omitzero"`
}

// Retry is the answer to retrying or dropping rejected records.
type Retry struct {
	Accepted int `json:"accepted"`
	// Superseded records pass now, but their key has a newer value. They are cleared.
	Superseded int `json:"superseded"`
	Dropped    int `json:"dropped"`
	// Rejected records are still kept, with their new reasons.
	Rejected int           `json:"rejected"`
	Errors   []RecordError `json:"errors"`
}
