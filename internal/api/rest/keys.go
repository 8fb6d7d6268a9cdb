package rest

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

var keyRoutes = []Route{
	{Method: "GET", Path: "/v1/keys/{key}", serve: (*call).get, params: true},
	{Method: "PUT", Path: "/v1/keys/{key}", serve: (*call).put, params: true},
	{Method: "DELETE", Path: "/v1/keys/{key}", serve: (*call).delete, params: true},
	{Method: "POST", Path: "/v1/commit", serve: (*call).commit},
	{Method: "POST", Path: "/v1/commits", serve: (*call).commits},
	{Method: "GET", Path: "/v1/query", serve: (*call).queryInURL, params: true},
	{Method: "POST", Path: "/v1/query", serve: (*call).query, params: true},
	{Method: "GET", Path: "/v1/watch/{key}", serve: (*call).watch, params: true},
}

func etag(v change.Version) string { return `"` + v.String() + `"` }

func (c *call) get() error {
	if strings.Contains(c.key, "*") {
		return c.list()
	}
	var params struct {
		After change.Position `json:"after"`
	}
	if err := c.params(&params); err != nil {
		return err
	}
	row, err := c.hub.Get(c.Ctx, c.caller, c.key, params.After, c.LeaseFrom(c.hub.Memory.Reads))
	if err != nil {
		return err
	}
	tag := etag(row.Version)
	header := c.W.Header()
	header["Etag"] = []string{tag}
	header["Cache-Control"] = []string{"no-cache"}
	if row.Expires != 0 {
		header.Set(wire.ExpiresHeader, time.UnixMilli(row.Expires).UTC().Format(time.RFC3339Nano))
	}
	if known := c.R.Header.Get("If-None-Match"); known == "*" || strings.Contains(known, tag[1:len(tag)-1]) {
		c.Begin(http.StatusNotModified, "")
		return nil
	}
	if row.ContentType != change.JSONType {
		header.Set("Content-Disposition", "attachment")
	}
	return c.Send(http.StatusOK, row.ContentType, row.Value)
}

// writeParams are the query parameters that a PUT and a DELETE of a key share.
type writeParams struct {
	Wildcard bool   `json:"wildcard"`
	DryRun   bool   `json:"dry_run"`
	Filter   string `json:"filter"`
}

func (c *call) put() error {
	var params struct {
		TTL wire.Duration `json:"ttl"`
		writeParams
	}
	if err := c.params(&params); err != nil {
		return err
	}
	if err := c.checkWrite(params.writeParams); err != nil {
		return err
	}
	value, err := c.Body(c.hub.Memory.Writes, change.MaxValueBytes, "the value", 4)
	if err != nil {
		return err
	}
	if value == nil {
		value = []byte{}
	}
	return c.write(params.writeParams, wire.Write{
		Op:          "put",
		Key:         c.key,
		ValueBase64: value,
		ContentType: c.R.Header.Get("Content-Type"),
		TTL:         params.TTL,
	})
}

func (c *call) delete() error {
	var params writeParams
	if err := c.params(&params); err != nil {
		return err
	}
	if err := c.checkWrite(params); err != nil {
		return err
	}
	return c.write(params, wire.Delete(c.key))
}

// checkWrite refuses a write whose key, parameters and conditions do not go together.
func (c *call) checkWrite(params writeParams) error {
	switch {
	case !params.Wildcard && strings.Contains(c.key, "*"):
		return wire.Errorf(wire.Invalid, "%.100q is an expression; to write all of its keys, add ?wildcard=true", c.key)
	case !params.Wildcard && params.DryRun:
		return wire.Errorf(wire.Invalid, "dry_run goes with wildcard=true")
	case !params.Wildcard && c.R.URL.RawQuery != "" && c.R.URL.Query().Has("filter"):
		return wire.Errorf(wire.Invalid, "filter goes with wildcard=true")
	case params.Wildcard && (c.R.Header["If-Match"] != nil || c.R.Header["If-None-Match"] != nil):
		return wire.Errorf(wire.Invalid, "a wildcard takes no condition")
	}
	return nil
}

func (c *call) write(params writeParams, request wire.Write) error {
	if !params.Wildcard {
		return c.writeKey(request)
	}
	filter, err := query.ParseFilter(params.Filter)
	switch {
	case err != nil:
		return hub.Invalid(err)
	case filter == nil && c.R.URL.Query().Has("filter"):
		// An empty filter is more likely a script's unset variable than a wish to change everything.
		return wire.Errorf(wire.Invalid, "the filter is empty; to change all the keys, leave it out")
	case params.DryRun:
		return c.reply(c.hub.CountWildcard(c.Ctx, c.caller, request, filter))
	}
	return c.reply(c.hub.Wildcard(c.Ctx, c.caller, c.R.Header.Get(wire.IdempotencyHeader), request, filter))
}

// writeKey commits the write of a single key, with the conditions of the If-Match and If-None-Match headers.
func (c *call) writeKey(request wire.Write) error {
	var conditions []engine.Condition
	if tags := c.R.Header["If-Match"]; tags != nil {
		condition, err := engine.ParseCondition(c.key, strings.Trim(strings.Join(tags, ","), `"`))
		if err != nil || !condition.Exists {
			return wire.Errorf(wire.ConditionFailed,
				"If-Match is not one ETag of this hub, or *, so it cannot match %s", c.key).About(c.key)
		}
		conditions = append(conditions, condition)
	}
	if tags := c.R.Header["If-None-Match"]; tags != nil {
		if strings.Join(tags, ",") != "*" {
			return wire.Errorf(wire.Invalid, "on a write, If-None-Match must be *")
		}
		conditions = append(conditions, engine.Condition{Key: c.key})
	}
	commit := &wire.Commit{ID: c.R.Header.Get(wire.IdempotencyHeader), Changes: []wire.Write{request}}
	return c.commitAndReply(commit, conditions...)
}

// commitAndReply commits and sends the receipt. Its status is 202 if the commit is logged but not yet readable.
func (c *call) commitAndReply(commit *wire.Commit, conditions ...engine.Condition) error {
	receipt, err := c.hub.Commit(c.Ctx, c.caller, commit, conditions...)
	if err != nil {
		return err
	}
	status := http.StatusAccepted
	if receipt.Readable {
		status = http.StatusOK
	}
	if c.key != "" {
		c.W.Header()["Etag"] = []string{etag(receipt.Version)}
	}
	return c.ReplyAs(status, wire.JSON, &receipt)
}

// maxCommitBody is twice the limit of a commit, to leave room for base64 and for the JSON around each change.
const maxCommitBody = 2 * change.MaxCommitBytes

func (c *call) decodeCommits(into any) error {
	const what = "the body of a commit, whose keys and values may have 32 MiB,"
	body, err := c.Body(c.hub.Memory.Writes, maxCommitBody, what, 4)
	if err != nil {
		return err
	}
	if err := hub.CheckCounts(body); err != nil {
		return err
	}
	return hub.Invalid(rawjson.Decode(body, into))
}

func (c *call) commit() error {
	var request wire.Commit
	if err := c.decodeCommits(&request); err != nil {
		return err
	}
	request.ID = cmp.Or(request.ID, c.R.Header.Get(wire.IdempotencyHeader))
	return c.commitAndReply(&request)
}

func (c *call) commits() error {
	var request wire.Commits
	if err := c.decodeCommits(&request); err != nil {
		return err
	}
	logged, err := c.hub.CommitAll(c.Ctx, c.caller, request.Commits)
	if err != nil {
		return err
	}
	return c.ReplyAs(http.StatusAccepted, wire.JSON, logged)
}
