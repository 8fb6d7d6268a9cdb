package query

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/keyexpr"
)

// Query selects, orders and pages the live keys of an expression.
type Query struct {
	Keys   keyexpr.Expr
	Filter Filter
	// GroupBy makes one row of output for each distinct combination of its values.
	GroupBy NamedList
	// Select computes columns of output: for each group if the query has GroupBy or an aggregate function such as
	// sum(), and otherwise for each row.
	Select NamedList
	// Having is a condition in the text syntax that a group must pass. It names columns of the output.
	Having string
	// Sort orders the rows. Ties are broken by key, in the direction of the last term. With GroupBy or Select, a term
	// names a column of the output, and groups that tie come in the order of their values.
	Sort []Sort
	// Limit is the maximum number of rows in a page. Zero means DefaultLimit. An export has no pages, so there it
	// limits the whole answer, and zero means no limit.
	Limit int
	// Token is the token of the previous page. The query resumes after that page's last row.
	Token string
	// Fields, if set, are the only paths returned.
	Fields []Path
	// Count asks for the number of matching rows instead of the rows themselves.
	Count bool
	// At, unless it is zero, asks for the answer as of that time. The keys' storage must keep history.
	At time.Time
	// History, if set, makes each version that was written within the range a row.
	History *TimeRange
	// Storage names the storage to read. By default each key is read from its home.
	Storage string
	// After makes the query wait until the storages have applied the log up to this position.
	After change.Position
	// Explain asks for a description of how each storage ran the query.
	Explain bool
	// Secrets is for the hub's own use, and is no part of the JSON form. It has the secrets of the filter's hmac().
	Secrets Secrets
}

// TimeRange holds the times with Since <= time < Until. A zero bound is open.
type TimeRange struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Computes reports whether the query's output is made of computed columns or groups, and not of stored values.
func (q *Query) Computes() bool { return len(q.GroupBy) > 0 || len(q.Select) > 0 }

// Sort is one term of a sort order.
type Sort struct {
	Path Path
	Desc bool
}

// ParseSort parses a sort term in the command line's syntax: a path, preceded by "-" for descending order.
func ParseSort(text string) Sort {
	path, desc := strings.CutPrefix(text, "-")
	return Sort{ParsePath(path), desc}
}

// body is the JSON form of a Query.
type body struct {
	Keys    keyexpr.Expr    `json:"keys"`
	Filter  jsontext.Value  `json:"filter,omitzero"`
	GroupBy NamedList       `json:"group_by,omitzero"`
	Select  NamedList       `json:"select,omitzero"`
	Having  string          `json:"having,omitzero"`
	Sort    []sortBody      `json:"sort,omitzero"`
	Page    pageBody        `json:"page,omitzero"`
	Fields  []Path          `json:"fields,omitzero"`
	Count   bool            `json:"count,omitzero"`
	At      time.Time       `json:"at,omitzero"`
	History *TimeRange      `json:"history,omitzero"`
	Storage string          `json:"storage,omitzero"`
	After   change.Position `json:"after,omitzero"`
	Explain bool            `json:"explain,omitzero"`
}

type sortBody struct {
	Key   Path   `json:"key"`
	Order string `json:"order,omitzero"`
}

type pageBody struct {
	Limit int    `json:"limit,omitzero"`
	Token string `json:"token,omitzero"`
}

// Parse reads and validates the JSON form of a query.
func Parse(data []byte) (*Query, error) {
	q, err := Decode(data)
	if err != nil {
		return nil, err
	}
	return q, q.Validate()
}

// Decode is Parse without Validate.
func Decode(data []byte) (*Query, error) {
	if err := checkMemberSizes(data); err != nil {
		return nil, err
	}
	var b body
	if err := rawjson.Decode(data, &b); err != nil {
		return nil, err
	}
	q := &Query{
		Keys:    b.Keys,
		GroupBy: b.GroupBy,
		Select:  b.Select,
		Having:  b.Having,
		Limit:   b.Page.Limit,
		Token:   b.Page.Token,
		Fields:  b.Fields,
		Count:   b.Count,
		At:      b.At,
		History: b.History,
		Storage: b.Storage,
		After:   b.After,
		Explain: b.Explain,
	}
	for _, term := range b.Sort {
		order := strings.ToUpper(term.Order)
		if term.Key == nil || order != "" && order != "ASC" && order != "DESC" {
			return nil, errors.New(`a sort term is {"key": PATH, "order": "ASC" or "DESC"}`)
		}
		q.Sort = append(q.Sort, Sort{term.Key, order == "DESC"})
	}
	var err error
	if q.Filter, err = filterFromJSON(b.Filter); err != nil {
		return nil, err
	}
	return q, nil
}

// checkMemberSizes refuses a query with a huge member before it is decoded, because a decoded list of paths takes many
// times the memory of its text. The filter and the page are exempt: the filter's parser has its own limits, and a page
// holds no list.
func checkMemberSizes(data []byte) error {
	const maxBytes = 256 << 10
	if len(data) <= maxBytes || !rawjson.Valid(data) {
		return nil
	}
	for name, value := range rawjson.Members(rawjson.Trim(data)) {
		if len(value) > maxBytes && string(name) != "filter" && string(name) != "page" {
			return fmt.Errorf("%.40q is %w: it may have 256 KiB", name, ErrLimit)
		}
	}
	return nil
}

// MarshalJSON returns the form that Parse reads.
func (q *Query) MarshalJSON() ([]byte, error) {
	b := body{
		Keys:    q.Keys,
		GroupBy: q.GroupBy,
		Select:  q.Select,
		Having:  q.Having,
		Page:    pageBody{q.Limit, q.Token},
		Fields:  q.Fields,
		Count:   q.Count,
		At:      q.At,
		History: q.History,
		Storage: q.Storage,
		After:   q.After,
		Explain: q.Explain,
	}
	if q.Filter != nil {
		b.Filter = jsontext.Value(requestJSON(q.Filter))
	}
	for _, term := range q.Sort {
		order := "ASC"
		if term.Desc {
			order = "DESC"
		}
		b.Sort = append(b.Sort, sortBody{term.Path, order})
	}
	return json.Marshal(b, rawjson.Lenient)
}

// Validate returns an error if q is incomplete, contradicts itself or exceeds a limit.
func (q *Query) Validate() error {
	switch {
	case q.Keys.String() == "":
		return errors.New(`a query needs "keys", such as "shop/orders/*"`)
	case q.Limit < 0:
		return errors.New("a page's limit may not be negative")
	case q.Limit > MaxLimit:
		return fmt.Errorf("the page is %w: it may have %d rows; follow the token for more", ErrLimit, MaxLimit)
	case len(q.Sort) > MaxSortTerms:
		return fmt.Errorf("the sort is %w: it may have %d terms", ErrLimit, MaxSortTerms)
	case len(q.Fields) > MaxFields:
		return fmt.Errorf(`"fields" is %w: it may have %d paths`, ErrLimit, MaxFields)
	case q.Count && q.Token != "":
		return errors.New("a count has no pages; leave the token out")
	case q.Count && q.Computes():
		return errors.New(`"count" cannot be combined with "group_by" or "select"; select count() instead`)
	case len(q.Fields) > 0 && q.Computes():
		return errors.New(`"fields" cannot be combined with "group_by" or "select", which name the output's columns`)
	case q.Having != "" && !q.Computes():
		return errors.New(`"having" tests groups, so it needs "group_by" or "select"; use "filter" to test rows`)
	case !q.At.IsZero() && q.History != nil:
		return errors.New(`a query may have "at" or "history", but not both`)
	case q.History != nil && !q.History.Until.IsZero() && q.History.Since.After(q.History.Until):
		return errors.New("since is later than until")
	}
	if err := CheckColumns(q.GroupBy, q.Select); err != nil {
		return err
	}
	for _, path := range append(sortPaths(q.Sort), q.Fields...) {
		if err := checkPath(path); err != nil {
			return err
		}
	}
	if q.Filter == nil {
		return nil
	}
	return checkFilter(q.Filter)
}

func sortPaths(terms []Sort) []Path {
	paths := make([]Path, len(terms))
	for i, term := range terms {
		paths[i] = term.Path
	}
	return paths
}
