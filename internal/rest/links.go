package rest

import (
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/rawjson"
	"github.com/freshet-hub/freshet/wire"
)

var linkRoutes = []Route{
	{Method: "POST", Path: "/v1/storages/{name}/align", serve: (*call).align, params: true},
	{Method: "POST", Path: "/v1/sources/{name}/reseed", serve: (*call).reseed, params: true},
	{Method: "POST", Path: "/v1/link", serve: (*call).link},
}

func (c *call) align() error {
	var params struct {
		With   string `json:"with"`
		Repair bool   `json:"repair"`
	}
	if err := c.params(&params); err != nil {
		return err
	}
	comparison, err := c.hub.Alignment(c.caller, c.name, params.With)
	if err != nil {
		return err
	}
	comparison.Repair = params.Repair
	return c.reply(comparison.Align(c.Ctx))
}

func (c *call) reseed() error {
	var params struct {
		DryRun bool `json:"dry_run"`
	}
	if err := c.params(&params); err != nil {
		return err
	}
	link, err := c.hub.Link(c.caller, c.name)
	if err != nil {
		return err
	}
	return c.reply(link.Reseed(c.Ctx, params.DryRun))
}

func (c *call) link() error {
	var request wire.LinkRequest
	body, err := c.Body(c.hub.Memory.Watches, 2<<20, "the body", 4)
	if err == nil {
		err = hub.Invalid(rawjson.Decode(body, &request))
	}
	if err != nil {
		return err
	}
	return c.reply(c.hub.AnswerLink(c.Ctx, c.caller, &request, c.LeaseFrom(c.hub.Memory.Watches)))
}
