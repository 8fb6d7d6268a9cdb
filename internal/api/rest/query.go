package rest

import (
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/api/httpapi"
	"github.com/freshet-hub/freshet/internal/hub"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

func (c *call) query() error {
	var params struct {
		Format string `json:"format"`
	}
	if err := c.params(&params); err != nil {
		return err
	}
	body, err := c.Body(c.hub.Memory.Reads, 8<<20, "the query", 8)
	if err != nil {
		return err
	}
	q, err := query.Decode(body)
	if err != nil {
		return hub.Invalid(err)
	}
	return c.answer(q, params.Format)
}

// queryParams are the members of a query that is written in a URL, except for its keys.
type queryParams struct {
	Filter  string          `json:"filter"`
	GroupBy []string        `json:"group_by"`
	Select  []string        `json:"select"`
	Having  string          `json:"having"`
	Sort    []string        `json:"sort"`
	Fields  []string        `json:"fields"`
	Count   bool            `json:"count"`
	At      time.Time       `json:"at"`
	Since   time.Time       `json:"since"`
	Until   time.Time       `json:"until"`
	Limit   int             `json:"limit"`
	Token   string          `json:"token"`
	Storage string          `json:"storage"`
	After   change.Position `json:"after"`
	Explain bool            `json:"explain"`
	Format  string          `json:"format"`
}

// list serves a GET of a key expression.
func (c *call) list() error {
	var params queryParams
	if err := c.params(&params); err != nil {
		return err
	}
	return c.answerParams(c.key, &params)
}

// queryInURL serves a GET of /v1/query. A stream's name may stand for the keys, which keeps a "*" out of the URL.
func (c *call) queryInURL() error {
	var params struct {
		Keys   string `json:"keys"`
		Stream string `json:"stream"`
		queryParams
	}
	if err := c.params(&params); err != nil {
		return err
	}
	if (params.Keys == "") == (params.Stream == "") {
		return wire.Errorf(wire.Invalid, "a query needs either the parameter keys or the parameter stream")
	}
	if params.Stream != "" {
		info, err := c.hub.Stream(c.caller, params.Stream)
		if err != nil {
			return err
		}
		params.Keys = info.Keys.String()
	}
	return c.answerParams(params.Keys, &params.queryParams)
}

func (c *call) answerParams(keys string, params *queryParams) (err error) {
	q := &query.Query{
		GroupBy: query.ParseNamedList(params.GroupBy...),
		Select:  query.ParseNamedList(params.Select...),
		Having:  params.Having,
		Count:   params.Count,
		At:      params.At,
		Limit:   params.Limit,
		Token:   params.Token,
		Storage: params.Storage,
		After:   params.After,
		Explain: params.Explain,
	}
	for _, terms := range params.Sort {
		for term := range strings.SplitSeq(terms, ",") {
			q.Sort = append(q.Sort, query.ParseSort(term))
		}
	}
	for _, paths := range params.Fields {
		for path := range strings.SplitSeq(paths, ",") {
			q.Fields = append(q.Fields, query.ParsePath(path))
		}
	}
	if !params.Since.IsZero() || !params.Until.IsZero() {
		q.History = &query.TimeRange{Since: params.Since, Until: params.Until}
	}
	if q.Keys, q.Filter, err = parseSelection(keys, params.Filter); err != nil {
		return err
	}
	return c.answer(q, params.Format)
}

// answer sends a page of a query's answer or all of it, as the format asks.
func (c *call) answer(q *query.Query, formatName string) error {
	format, err := c.answerFormat(formatName)
	if err != nil {
		return err
	}
	if format == pageFormat {
		return c.sendPage(q)
	}
	return c.export(q, format)
}

func parseSelection(keys, filter string) (keyexpr.Expr, query.Filter, error) {
	expr, err := keyexpr.Parse(keys)
	if err != nil {
		return expr, nil, hub.Invalid(err)
	}
	f, err := query.ParseFilter(filter)
	return expr, f, hub.Invalid(err)
}

// sendPage runs a query and sends one page. It sends the rows in chunks as it encodes them, so that the page is
// not held in memory a second time as JSON.
func (c *call) sendPage(q *query.Query) error {
	result, err := c.hub.Query(c.Ctx, c.caller, q, c.LeaseFrom(c.hub.Memory.Reads))
	if err != nil {
		return err
	}
	if !q.Explain {
		result.Scans = nil
	}
	if q.Count {
		return c.reply(wire.Result{Count: &result.Count, Explain: result.Scans}, nil)
	}
	c.Begin(http.StatusOK, wire.JSON)
	chunk := append(make([]byte, 0, min(256*(1+len(result.Rows)), 2*httpapi.ChunkBytes)), `{"results":[`...)
	for i := range result.Rows {
		if i > 0 {
			chunk = append(chunk, ',')
		}
		chunk = wire.AppendRow(chunk, &result.Rows[i])
		if len(chunk) >= httpapi.ChunkBytes {
			if err := c.Write(chunk); err != nil {
				return err
			}
			chunk = chunk[:0]
		}
	}
	chunk = append(chunk, ']')
	if result.Token != "" {
		chunk = rawjson.AppendQuoted(rawjson.AppendName(chunk, "token"), result.Token)
	}
	if q.Explain {
		scans, _ := json.Marshal(result.Scans, rawjson.Lenient) // Every field can be encoded.
		chunk = append(rawjson.AppendName(chunk, "explain"), scans...)
	}
	return c.Write(append(chunk, "}\n"...))
}
