package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

type queryCommand struct {
	Keys string `arg:"" name:"expr" help:"A key expression, or a stream's name."`

	Where   string          `help:"A filter, such as: state = \"CA\" and total > 100" placeholder:"TEXT"`
	GroupBy []string        `help:"Print a row for each distinct value of these fields, or of NAME=EXPRESSION." placeholder:"FIELD" sep:"none"`
	Select  []string        `help:"Columns to compute for each group or row, such as: 'revenue=sum(quantity * price)'" placeholder:"NAME=EXPR" sep:"none"`
	Having  string          `help:"A filter of groups, on the columns of the output." placeholder:"TEXT"`
	Sort    sortFlag        `help:"Paths or columns to sort by, with a leading - for descending order." placeholder:"PATH"`
	Fields  []string        `help:"Print only these paths." placeholder:"PATH"`
	Limit   *int            `help:"Print at most this many rows." placeholder:"N"`
	Count   bool            `help:"Print only how many rows there are."`
	Explain bool            `help:"Print the query plan for the first page instead of the rows."`
	Format  string          `help:"table, json (one row per line), csv or parquet. By default a terminal gets a table, and a pipe JSON." enum:"auto,table,json,jsonl,csv,parquet" default:"auto" placeholder:"FORMAT"`
	At      timeFlag        `help:"Answer from the history, as of this time or so long ago." placeholder:"TIME"`
	Since   timeFlag        `help:"Make a row of each version in the history from this time on." placeholder:"TIME"`
	Until   timeFlag        `help:"Make a row of each version in the history before this time." placeholder:"TIME"`
	Storage string          `help:"Read from this storage instead of each key's home." placeholder:"NAME"`
	After   change.Position `help:"Wait until the storages have applied this position." placeholder:"POSITION"`
}

// sortFlag is a list whose items may start with a hyphen, which kong's own lists refuse.
type sortFlag []string

func (f *sortFlag) Decode(ctx *kong.DecodeContext) error {
	token := ctx.Scan.Pop()
	if text := token.String(); token.IsEOL() || strings.HasPrefix(text, "--") {
		return errors.New("expected a path")
	}
	*f = append(*f, kong.SplitEscaped(fmt.Sprint(token.Value), ',')...)
	return nil
}

// keysOf returns the keys of the stream named text. If there is no such stream, it parses text as a key expression.
func (s *session) keysOf(text string) (keyexpr.Expr, error) {
	if stream.ValidName(text) {
		info, err := s.hub.Stream(s.ctx, text)
		if code := wire.CodeOf(err); code != wire.NotFound && code != wire.Forbidden {
			return info.Keys, err
		}
	}
	return keyexpr.Parse(text)
}

func (c *queryCommand) build(s *session) (q query.Query, err error) {
	q = query.Query{
		GroupBy: query.ParseNamedList(c.GroupBy...),
		Select:  query.ParseNamedList(c.Select...),
		Having:  c.Having,
		Count:   c.Count,
		At:      c.At.Time,
		Explain: c.Explain,
		Storage: c.Storage,
		After:   c.After,
	}
	if c.Limit != nil {
		if *c.Limit < 1 {
			return q, errors.New("--limit must be at least 1")
		}
		q.Limit = *c.Limit
	}
	if !c.Since.IsZero() || !c.Until.IsZero() {
		q.History = &query.TimeRange{Since: c.Since.Time, Until: c.Until.Time}
	}
	for _, term := range c.Sort {
		q.Sort = append(q.Sort, query.ParseSort(strings.TrimSpace(term)))
	}
	for _, path := range c.Fields {
		q.Fields = append(q.Fields, query.ParsePath(strings.TrimSpace(path)))
	}
	if q.Filter, err = query.ParseFilter(c.Where); err != nil {
		return q, err
	}
	q.Keys, err = s.keysOf(c.Keys)
	return q, err
}

func (c *queryCommand) Run(s *session) error {
	q, err := c.build(s)
	if err != nil {
		return err
	}
	if c.Format != "auto" {
		s.terminal = c.Format == "table"
	}
	// An aggregate has a row even if no key matches, so a mistyped name of a stream would pass for an empty stream.
	namesNoStream := q.Keys.IsKey() && stream.ValidName(c.Keys)
	aggregates := q.Count || q.Computes()
	if namesNoStream && aggregates {
		s.note("Note: there is no stream named %s, so only that key is read; see: freshet stream list", c.Keys)
	}
	if c.Explain || c.Count && c.Format != "parquet" {
		return s.summary(inPages(q))
	}
	hasRows, err := c.print(s, q)
	switch {
	case hasRows || err != nil:
	case namesNoStream && !aggregates:
		s.note("No rows: there is no stream named %s, and that key does not match; see: freshet stream list", c.Keys)
	case s.terminal:
		s.note("No rows.")
	}
	return err
}

// inPages turns a query whose limit is that of its whole answer into one that asks for the largest useful pages.
func inPages(q query.Query) query.Query {
	q.Limit = min(cmp.Or(q.Limit, query.MaxLimit), query.MaxLimit)
	return q
}

// print prints the rows of a query, and reports whether there are any.
func (c *queryCommand) print(s *session, q query.Query) (hasRows bool, err error) {
	writeRows := s.writeLines
	if s.terminal {
		writeRows = s.writeTables
	}
	printed := 0
	writeToLimit := func(rows iter.Seq2[wire.Row, error]) error {
		return writeRows(func(yield func(wire.Row, error) bool) {
			for row, err := range rows {
				printed++
				if !yield(row, err) || printed == q.Limit {
					return
				}
			}
		})
	}
	// Pages in key order cost no more than one scan. Their first rows appear at once, and they need no temporary file.
	inKeyOrder := len(q.Sort) == 0 && !q.Computes() && q.At.IsZero() && q.History == nil
	switch {
	case c.Format == "csv":
		return s.export(q, wire.CSV)
	case c.Format == "parquet":
		return s.export(q, wire.Parquet)
	case inKeyOrder:
		err = writeToLimit(s.hub.Rows(s.ctx, inPages(q)))
	case s.terminal:
		err = s.download(q, wire.JSONLines, func(answer io.Reader) error { return writeToLimit(wire.ReadRows(answer)) })
	default:
		return s.export(q, wire.JSONLines)
	}
	return printed > 0, err
}

// summary prints the count or the plan of a query, without its rows.
func (s *session) summary(q query.Query) error {
	result, err := s.hub.Query(s.ctx, q)
	if err != nil {
		return err
	}
	result.Results = nil
	result.Token = ""
	if !s.terminal {
		return s.jsonLine(result)
	}
	if result.Count != nil {
		s.say("%d", *result.Count)
	}
	for _, scan := range result.Explain {
		s.say("storage  %s\nindex    %s\nnative   %s\nfetched  %s\nthe hub  %s",
			scan.Storage, cmp.Or(scan.Index, "none"), scan.Native,
			count(scan.Fetched, "row"), strings.Join(scan.Hub, "; "))
	}
	return nil
}

// writeLines prints rows as JSON lines. It uses the hub's own encoder, which does not validate their JSON again.
func (s *session) writeLines(rows iter.Seq2[wire.Row, error]) error {
	for row, err := range rows {
		if err != nil {
			return err
		}
		put := change.Change{
			Key:         row.Key,
			Value:       row.Bytes(),
			JSON:        row.Value != nil,
			ContentType: cmp.Or(row.ContentType, change.JSONType),
			Version:     row.Version,
		}
		line := append(wire.AppendRow(s.out.AvailableBuffer(), &put), '\n')
		if _, err := s.out.Write(line); err != nil {
			return err
		}
	}
	return nil
}
