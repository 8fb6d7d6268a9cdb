package rest

import (
	"net/http"
	"time"

	"github.com/freshet-hub/freshet/internal/api/httpapi"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

var historyRoutes = []Route{
	{Method: "GET", Path: "/v1/history/{key}", serve: (*call).history, params: true},
	{Method: "DELETE", Path: "/v1/history/{key}", serve: (*call).eraseHistory},
}

// history sends a wire.History, in chunks as it encodes them.
func (c *call) history() error {
	var options wire.HistoryOptions
	if err := c.params(&options); err != nil {
		return err
	}
	keys, err := keyexpr.Parse(c.key)
	if err != nil {
		return hub.Invalid(err)
	}
	page, err := c.hub.History(c.Ctx, c.caller, keys, options, c.LeaseFrom(c.hub.Memory.Reads))
	if err != nil {
		return err
	}
	chunk := rawjson.AppendQuoted([]byte(`{"since":`), page.Since.Format(time.RFC3339Nano))
	if page.Token != "" {
		chunk = rawjson.AppendQuoted(rawjson.AppendName(chunk, "token"), page.Token)
	}
	chunk = append(rawjson.AppendName(chunk, "results"), '[')
	c.Begin(http.StatusOK, wire.JSON)
	for i := range page.Records {
		if len(chunk) >= httpapi.ChunkBytes {
			if err := c.Write(chunk); err != nil {
				return err
			}
			chunk = chunk[:0]
		}
		if i > 0 {
			chunk = append(chunk, ',')
		}
		chunk = wire.AppendHistoryChange(chunk, &page.Records[i].Change, page.Records[i].Time.Wall())
	}
	return c.Write(append(chunk, "]}\n"...))
}

func (c *call) eraseHistory() error { return c.reply(c.hub.EraseHistory(c.Ctx, c.caller, c.key)) }
