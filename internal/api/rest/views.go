package rest

import (
	"github.com/freshet-hub/freshet/wire"
)

var viewRoutes = []Route{
	{Method: "GET", Path: "/v1/views", serve: (*call).views},
	{Method: "GET", Path: "/v1/views/{name}", serve: (*call).view},
	{Method: "PUT", Path: "/v1/views/{name}", serve: (*call).defineView, params: true},
	{Method: "DELETE", Path: "/v1/views/{name}", serve: (*call).removeView},
}

func (c *call) views() error {
	return c.reply(map[string]any{"views": c.hub.Views(c.Ctx, c.caller)}, nil)
}

func (c *call) view() error { return c.reply(c.hub.View(c.Ctx, c.caller, c.name)) }

func (c *call) defineView() error {
	var options wire.ViewOptions
	if err := c.params(&options); err != nil {
		return err
	}
	// A client may send back what a GET returned. The members that the hub derives are ignored.
	var definition wire.ViewInfo
	if err := c.decode(&definition); err != nil {
		return err
	}
	return c.reply(c.hub.DefineView(c.Ctx, c.caller, c.name, definition.View, options))
}

func (c *call) removeView() error { return c.noContent(c.hub.RemoveView(c.Ctx, c.caller, c.name)) }
