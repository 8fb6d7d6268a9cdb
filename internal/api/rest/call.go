package rest

import (
	"log/slog"
	"net/http"

	"github.com/freshet-hub/freshet/internal/api/httpapi"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/wire"
)

// call is one request to the REST API. Each route is served by one of its methods.
type call struct {
	httpapi.Call
	hub    *hub.Hub
	logger *slog.Logger
	// caller is nil on a public route.
	caller *auth.Caller
	// name and key are the {name} and {key} of the route's path, percent-decoded once.
	name, key string
	// aborted says that the reply has failed after it began, so that it must not end normally.
	aborted bool
}

// params decodes the query string into a struct, and refuses parameters for which that has no field.
func (c *call) params(into any) error { return wire.DecodeParams(c.R.URL.RawQuery, into) }

// decode reads a small JSON body.
func (c *call) decode(into any) error {
	body, err := c.Body(c.hub.Memory.Writes, 2<<20, "the body", 16)
	if err != nil {
		return err
	}
	return hub.Invalid(rawjson.Decode(body, into))
}

// reply sends value as JSON. If err is not nil, it returns that instead, for ServeHTTP to report.
func (c *call) reply(value any, err error) error {
	if err != nil {
		return err
	}
	return c.ReplyAs(http.StatusOK, wire.JSON, value)
}

// noContent replies with status 204. If err is not nil, it returns that instead, for ServeHTTP to report.
func (c *call) noContent(err error) error {
	if err == nil {
		c.Begin(http.StatusNoContent, "")
	}
	return err
}
