package wire

import "github.com/go-json-experiment/json/jsontext"

// How many names a Level has by default, and at most.
const (
	DefaultLevelNames = 100
	MaxLevelNames     = 1000
)

// LevelOptions are the query parameters of GET /v1/tree.
type LevelOptions struct {
	// Under is the chunks that the keys start with, such as "shop/orders". Empty means the top.
	Under string `json:"under,omitzero"`
	// From is the least name wanted. Any text will do.
	From  string `json:"from,omitzero"`
	Limit int    `json:"limit,omitzero"`
}

// Level is a page of one level of the key tree.
type Level struct {
	// Names are in byte order. Each is the last chunk of a key or, with "/" after it, a
	// chunk that has keys below it. A chunk may come in both forms.
	Names []string `json:"names"`
	// Next is the From of the next page, if there is one.
	Next string `json:"next,omitzero"`
}

// Sample is the body of POST /v1/preview: the start of an input, and a stream that need not exist.
type Sample struct {
	Name   string `json:"name"`
	Stream Stream `json:"stream"`
	// ContentType and Encoding are as in an upload's headers.
	ContentType string `json:"content_type"`
	Encoding    string `json:"encoding,omitzero"`
	Data        []byte `json:"data_base64"`
	// Cut says that the input goes on past Data, whose last record may thus be partial.
	Cut bool `json:"cut,omitzero"`
}

// PreviewRows is the most rows in a Preview.
const PreviewRows = 20

// Preview is what a stream would make of the first records of an input.
type Preview struct {
	// Key is the stream's template, and Keyless says that each record gets a key of its own.
	Key     string `json:"key"`
	Keyless bool   `json:"keyless"`

	Results []PreviewRow  `json:"results"`
	Errors  []RecordError `json:"errors"`
	Notes   []string      `json:"notes,omitempty"`
}

// PreviewRow is one typed record.
type PreviewRow struct {
	Key   string         `json:"key"`
	Value jsontext.Value `json:"value"`
}
