package rest

var storageRoutes = []Route{
	{Method: "GET", Path: "/v1/storages", serve: (*call).storages},
	{Method: "GET", Path: "/v1/storages/{name}", serve: (*call).storage},
	{Method: "POST", Path: "/v1/storages/{name}/rebuild", serve: (*call).rebuild},
	{Method: "POST", Path: "/v1/storages/{name}/adopt", serve: (*call).adopt},
}

func (c *call) storages() error {
	return c.reply(map[string]any{"storages": c.hub.Status(c.caller).Storages}, nil)
}

func (c *call) storage() error { return c.reply(c.hub.Storage(c.caller, c.name)) }
func (c *call) rebuild() error { return c.reply(c.hub.Rebuild(c.Ctx, c.caller, c.name)) }
func (c *call) adopt() error   { return c.reply(c.hub.Adopt(c.Ctx, c.caller, c.name)) }
