package rest

import "github.com/freshet-hub/freshet/wire"

var backupRoutes = []Route{{Method: "GET", Path: "/v1/backup", serve: (*call).backup}}

func (c *call) backup() error {
	body := &download{call: c, contentType: wire.OctetStream}
	return body.cutOff("a backup", c.hub.Backup(c.Ctx, c.caller, body))
}
