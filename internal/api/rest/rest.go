// Package rest serves the hub's HTTP API. It only translates between HTTP and calls of package hub, which checks
// rights and limits.
//
// rest.go matches a request to a route, authenticates it and reports its errors, and call.go has what all handlers
// use. Each other file has the routes and the handlers of one topic. The folder openapi describes every route.
package rest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/wire"
)

// Route is one endpoint of the API. In its path, {name} matches one segment and {key} matches all the rest.
type Route struct {
	Method, Path string
	// Public is set if the route needs no token.
	Public bool

	serve func(*call) error
	// params is set if serve reads the query string. Other routes refuse a request that has one.
	params bool
	// urgent is set if the route is served even when the hub is at its limit of connections.
	urgent bool
	// label names the route in metrics and in the log.
	label string
}

// Routes returns every route of the API.
func Routes() []Route {
	return slices.Concat(keyRoutes, streamRoutes, viewRoutes, storageRoutes, sinkRoutes, sourceRoutes, linkRoutes,
		backupRoutes, browseRoutes, historyRoutes, adminRoutes)
}

// match reports whether path matches the route, and sets the call's name and key from it. http.ServeMux cannot be
// used here, because it redirects paths that contain "." or "..", and those are ordinary chunks of a key.
func (r *Route) match(path string, c *call) bool {
	for pattern := r.Path; ; {
		literal, rest, more := strings.Cut(pattern, "{")
		var ok bool
		path, ok = strings.CutPrefix(path, literal)
		if !ok || !more {
			return ok && path == ""
		}
		if rest == "key}" {
			c.key = path
			return true
		}
		c.name, _, _ = strings.Cut(path, "/")
		pattern = strings.TrimPrefix(rest, "name}")
		path = path[len(c.name):]
	}
}

// allows reports whether the route serves a method. A GET route serves HEAD too, except for a watch, which never ends.
func (r *Route) allows(method string) bool {
	if method == http.MethodHead {
		return r.Method == http.MethodGet && r.Path != "/v1/watch/{key}"
	}
	return method == r.Method
}

// Handler serves the API of one hub.
type Handler struct {
	hub           *hub.Hub
	logger        *slog.Logger
	routes        []Route
	clientTimeout time.Duration
}

// NewHandler returns the API of a hub. A client gets clientTimeout to send or to receive each part of a body.
func NewHandler(h *hub.Hub, logger *slog.Logger, clientTimeout time.Duration) *Handler {
	handler := &Handler{hub: h, logger: logger, routes: Routes(), clientTimeout: clientTimeout}
	for i, r := range handler.routes {
		handler.routes[i].label = r.Method + " " + r.Path
	}
	return handler
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	c := &call{hub: h.hub, logger: h.logger}
	c.Start(w, r, h.clientTimeout)
	defer c.Release()
	route, err := h.findRoute(c)
	if err == nil {
		err = c.serve(route)
	}
	var code wire.Code
	if err != nil {
		code = c.fail(route, err)
	}
	h.hub.Metrics.ObserveRequest(route.label, cmp.Or(c.Status, http.StatusOK), code, time.Since(start))
	if c.aborted {
		c.Abort()
	}
}

// findRoute returns the route of a call. With an error it returns a placeholder, which only has a label.
func (h *Handler) findRoute(c *call) (*Route, error) {
	var allowed []string
	for i := range h.routes {
		route := &h.routes[i]
		if !route.match(c.R.URL.Path, c) {
			continue
		}
		if route.allows(c.R.Method) {
			return route, nil
		}
		allowed = append(allowed, route.Method)
	}
	unknown := &Route{label: "unknown"}
	if allowed == nil {
		return unknown, wire.Errorf(wire.NotFound, "there is no such route; see /v1/openapi.json")
	}
	slices.Sort(allowed)
	c.W.Header().Set("Allow", strings.Join(allowed, ", "))
	return unknown, wire.Errorf(wire.MethodNotAllowed, "this route takes %s", strings.Join(allowed, ", "))
}

// serve checks the request's origin, token and query string, and then runs the route's handler.
func (c *call) serve(route *Route) error {
	if err := c.CheckOrigin(c.hub.Tokens.Required()); err != nil {
		return err
	}
	if !route.Public {
		if err := c.authenticate(); err != nil {
			return err
		}
		if err := c.Admit(route.urgent); err != nil {
			return err
		}
	}
	if !route.params {
		if err := c.params(new(struct{})); err != nil {
			return err
		}
	}
	return route.serve(c)
}

// authenticate sets the caller from the request's bearer token.
func (c *call) authenticate() (err error) {
	scheme, secret, _ := strings.Cut(c.R.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		secret = ""
	}
	c.caller, err = c.hub.Tokens.Authenticate(strings.TrimSpace(secret))
	return err
}

// problem returns the problem document for an error. An error without a code is unexpected, so it is logged too.
func (c *call) problem(route string, err error) *wire.Problem {
	if errors.Is(err, context.Canceled) && wire.CodeOf(err) == "" {
		return wire.Errorf(wire.Unavailable, "the request was cancelled")
	}
	if wire.CodeOf(err) == "" {
		c.logger.Error("a request failed", "route", route, "error", err)
	}
	return hub.Explain(c.caller, err)
}

// fail sends the problem document for an error, unless the reply has begun, and returns the error's code.
func (c *call) fail(route *Route, err error) wire.Code {
	if c.Status != 0 {
		return wire.CodeOf(err) // The client has gone, or the body has already reported the error.
	}
	problem := c.problem(route.label, err)
	if problem.Code.Passing() {
		c.W.Header().Set("Retry-After", "1")
	} else if problem.Code == wire.Unauthenticated {
		c.W.Header().Set("WWW-Authenticate", "Bearer")
	}
	_ = c.ReplyAs(problem.Status, "application/problem+json", problem) // This fails only if the client has gone.
	return problem.Code
}
