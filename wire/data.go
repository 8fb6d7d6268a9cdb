package wire

import (
	"bytes"
	"cmp"
	"encoding/base64"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Headers of the API.
const (
	// IdempotencyHeader carries a write's commit id, or an upload's cursor.
	IdempotencyHeader = "Idempotency-Key"
	// ExpiresHeader says when a value expires, in RFC 3339.
	ExpiresHeader = "Freshet-Expires"
)

// Payload is a value inside a JSON body.
type Payload struct {
	// Value is set when the value is JSON.
	Value jsontext.Value `json:"value,omitzero"`
	// Base64 is set when the value is not JSON.
	Base64 []byte `json:"value_base64,omitzero"`
	// Raw is set in addition to Value when Value cannot carry the exact bytes, because they contain line breaks or
	// have whitespace around them.
	Raw []byte `json:"raw_base64,omitzero"`
	// ContentType is left out for a Value of type application/json.
	ContentType string `json:"content_type,omitzero"`
}

// Bytes returns the value exactly as it was written.
func (p *Payload) Bytes() []byte {
	switch {
	case p.Raw != nil:
		return p.Raw
	case p.Value != nil:
		return p.Value
	}
	return p.Base64
}

// maxEmbeddedDepth keeps the nesting of a response within what common JSON parsers accept. A value that nests deeper
// is sent as base64.
const maxEmbeddedDepth = 500

func embeddable(value []byte) bool {
	return len(value) < 2*maxEmbeddedDepth || rawjson.Depth(rawjson.Trim(value)) <= maxEmbeddedDepth
}

// embedsExactly reports whether a JSON value keeps its exact bytes when it is embedded in one line of JSON.
func embedsExactly(value []byte) bool {
	return len(rawjson.Trim(value)) == len(value) &&
		bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0
}

// AppendPayload appends the members of a put's Payload to a JSON object that is still open and already has a member.
// It writes no line breaks.
func AppendPayload(dst []byte, c *change.Change) []byte {
	switch {
	case !c.JSON || !embeddable(c.Value):
		dst = appendBase64(dst, "value_base64", c.Value)
		return rawjson.AppendQuoted(append(dst, `,"content_type":`...), cmp.Or(c.ContentType, OctetStream))
	case embedsExactly(c.Value):
		dst = append(append(dst, `,"value":`...), c.Value...)
	default:
		dst = rawjson.AppendCompact(append(dst, `,"value":`...), c.Value)
		dst = appendBase64(dst, "raw_base64", c.Value)
	}
	if c.ContentType != change.JSONType {
		dst = rawjson.AppendQuoted(append(dst, `,"content_type":`...), c.ContentType)
	}
	return dst
}

func appendBase64(dst []byte, name string, value []byte) []byte {
	dst = append(rawjson.AppendName(dst, name), '"')
	return append(base64.StdEncoding.AppendEncode(dst, value), '"')
}

// OctetStream is the content type of a value that is not JSON and was given none.
const OctetStream = "application/octet-stream"

// Commit is the body of POST /v1/commit.
type Commit struct {
	// ID makes the commit idempotent: for 24 hours the hub does not log a repeat with the same ID.
	ID         string            `json:"id,omitzero"`
	Source     string            `json:"source,omitzero"`
	Attributes map[string]string `json:"attributes,omitzero"`
	Changes    []Write           `json:"changes"`
}

// Write is one change of a Commit.
type Write struct {
	// Op is "put" or "delete".
	Op          string         `json:"op"`
	Key         string         `json:"key"`
	Value       jsontext.Value `json:"value,omitzero"`
	ValueBase64 []byte         `json:"value_base64,omitzero"`
	ContentType string         `json:"content_type,omitzero"`
	// Before is the value that this change replaces. It is passed on to watchers.
	Before       jsontext.Value `json:"before,omitzero"`
	BeforeBase64 []byte         `json:"before_base64,omitzero"`
	TTL          Duration       `json:"ttl,omitzero"`
	// IfVersion is the version that the key must have: "" for absent, "*" for any.
	IfVersion *string `json:"if_version,omitzero"`
}

// Put returns the write that stores exactly value at key.
func Put(key string, value []byte) Write {
	if rawjson.Valid(value) && embeddable(value) && bytes.Equal(rawjson.AppendCompact(nil, value), value) {
		return Write{Op: "put", Key: key, Value: value}
	}
	return Write{Op: "put", Key: key, ValueBase64: append([]byte{}, value...)}
}

// Delete returns the write that deletes key.
func Delete(key string) Write { return Write{Op: "delete", Key: key} }

// If returns w on the condition that its key has this version.
func (w Write) If(version change.Version) Write {
	w.IfVersion = new(version.String())
	return w
}

// IfAbsent returns w on the condition that its key has no value.
func (w Write) IfAbsent() Write {
	w.IfVersion = new("")
	return w
}

// Receipt is the response to a write.
type Receipt struct {
	// Version is the version of the last change.
	Version change.Version `json:"version"`
	// Versions holds the version of each change, if there are several.
	Versions []change.Version `json:"versions,omitzero"`
	Position change.Position  `json:"position"`
	// Readable is true for status 200. It is false for status 202, which means that the write is logged and will be
	// stored, but that its home has not applied it yet.
	Readable bool `json:"-"`
}

// Row is a key with its value. In the answer to an aggregate query it is a group, which has only a value.
type Row struct {
	Key string `json:"key,omitzero"`
	Payload
	Version change.Version `json:"version,omitzero"`
}

// AppendRow appends the Row of a put. A change without a key is a group, whose value is one line of JSON.
func AppendRow(dst []byte, c *change.Change) []byte {
	if c.Key == "" {
		return append(append(append(dst, `{"value":`...), c.Value...), '}')
	}
	dst = rawjson.AppendQuoted(append(dst, `{"key":`...), c.Key)
	dst = AppendPayload(dst, c)
	dst = c.Version.AppendString(append(dst, `,"version":"`...))
	return append(dst, `"}`...)
}

// Result is the response to a query.
type Result struct {
	Results []Row `json:"results,omitzero"`
	// Token is set unless this is the last page.
	Token   string `json:"token,omitzero"`
	Count   *int   `json:"count,omitzero"`
	Explain []Scan `json:"explain,omitzero"`
}

// Scan describes how one storage ran its part of a query.
type Scan struct {
	Storage string `json:"storage"`
	// Native describes the part of the query that was pushed down to the database.
	Native  string `json:"native"`
	Index   string `json:"index,omitzero"`
	Fetched int    `json:"fetched"`
	// Hub lists the steps that the hub performed itself.
	Hub []string `json:"hub"`
}
