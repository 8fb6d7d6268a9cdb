package wire

import "github.com/go-json-experiment/json/jsontext"

// The default and the maximum number of names in a Level.
const (
	DefaultLevelNames = 100
	MaxLevelNames     = 1000
)

// LevelOptions are the query parameters of GET /v1/tree.
type LevelOptions struct {
	// Under is the key prefix to list, in whole chunks, such as "shop/orders". Empty means the top level.
	Under string `json:"under,omitzero"`
	// From is where the page starts: names that sort before it are skipped. It need not be an existing name.
	From  string `json:"from,omitzero"`
	Limit int    `json:"limit,omitzero"`
}

// Level is a page of one level of the key tree.
type Level struct {
	// Names are in byte order. Each is either the last chunk of a key, or a chunk that has keys below it, followed by
	// "/". A chunk may appear in both forms.
	Names []string `json:"names"`
	// Next is the From of the next page, if there is one.
	Next string `json:"next,omitzero"`
}

// Sample is the body of POST /v1/preview: the start of an input, and the definition of a stream to read it with. The
// stream need not exist.
type Sample struct {
	Name   string `json:"name"`
	Stream Stream `json:"stream"`
	// ContentType and Encoding are as in an upload's headers.
	ContentType string `json:"content_type"`
	Encoding    string `json:"encoding,omitzero"`
	Data        []byte `json:"data_base64"`
	// Cut is true if Data is only the start of the input, so that its last record may be incomplete.
	Cut bool `json:"cut,omitzero"`
	// To lists sinks, which are checked as those of an upload are.
	To string `json:"to,omitzero"`
}

// PreviewRows is the maximum number of rows in a Preview.
const PreviewRows = 20

// Preview shows how a stream would read the first records of an input.
type Preview struct {
	// Key is the stream's key template. Keyless is true if each record gets a generated key.
	Key     string `json:"key"`
	Keyless bool   `json:"keyless"`

	Results []PreviewRow  `json:"results"`
	Errors  []RecordError `json:"errors"`
	Notes   []string      `json:"notes,omitempty"`

	// Records and Derived are set if the stream has a transform.
	Records []PreviewRecord `json:"records,omitempty"`
	Derived *Derived        `json:"derived,omitzero"`
}

// PreviewRecord is one record of an input, with what a transform makes of it.
type PreviewRecord struct {
	Line int `json:"line"`
	// Input is the record as the schema types it. It is absent if the record does not fit the schema.
	Input   jsontext.Value `json:"input,omitzero"`
	Outputs []PreviewRow   `json:"outputs,omitempty"`
	// Omitted counts the outputs after the first PreviewRows.
	Omitted int `json:"omitted,omitzero"`
	// Filtered names the step that left the record out, or some of its elements.
	Filtered string `json:"filtered,omitzero"`
	// Rejected says why the record is rejected.
	Rejected string `json:"rejected,omitzero"`
}

// PreviewRow is one typed record.
type PreviewRow struct {
	Key   string         `json:"key"`
	Value jsontext.Value `json:"value,omitzero"`
	// Delete and To are the results of a transform's steps delete_when and to. A delete has no value.
	Delete bool   `json:"delete,omitzero"`
	To     string `json:"to,omitzero"`
}
