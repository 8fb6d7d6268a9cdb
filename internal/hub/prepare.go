package hub

// This file prepares a query for the partitions, which know neither schemas nor callers.

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/pipeline/stream"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// countColumn is the one column of the aggregate that a query with "count" becomes.
const countColumn = "count"

// preparedQuery is a query that has been checked against the caller's rights and against the schema of its keys.
type preparedQuery struct {
	// query needs no schema. A count has become the countColumn. Unless the query is grouped, a sort term names a
	// field, or has its expression in the reader's Binding.
	query  *query.Query
	reader router.Reader
	// plan computes the output's columns, and has their types. It is nil if the output is the stored values.
	plan *aggregate.Plan
	// stream is the one whose schema describes the keys, or nil.
	stream *stream.Stream
	// tokenPrefix is the text with which the next page's token must start.
	tokenPrefix string
}

func (p *preparedQuery) grouped() bool { return p.plan != nil && p.plan.Grouped() }

// prepareQuery checks a query, and leaves it unchanged.
func (h *Hub) prepareQuery(c *auth.Caller, written *query.Query) (*preparedQuery, error) {
	if err := written.Validate(); err != nil {
		return nil, Invalid(err)
	}
	q := *written
	p := &preparedQuery{query: &q}
	var err error
	if p.reader.Only, err = restrictedReader(c, q.Keys); err != nil {
		return nil, err
	}
	if !q.At.IsZero() || q.History != nil {
		if err := h.checkNoRewrite(c, q.Keys); err != nil {
			return nil, err
		}
	}
	var now time.Time
	if now, p.tokenPrefix, err = h.takeQueryTime(&q); err != nil {
		return nil, err
	}
	if q.Computes() {
		q.Sort = nil // The terms name columns of the output, which the schema does not have.
	}
	if err := h.applySchema(c, &q, now); err != nil {
		return nil, err
	}
	sort := written.Sort
	if q.Count {
		// The sort and the fields have been checked, but mean nothing to a count.
		q.Count = false
		q.Select = query.NamedList{{Name: countColumn, Expr: "count()"}}
		q.Fields = nil
		q.Sort = nil
		sort = nil
	}
	options := expr.Options{Place: "a query", Key: true, ChangedAt: true, FixedNow: now, Secret: h.secretsFor(c)}
	if s := h.streams.Describing(q.Keys); s != nil && c.MaySome(auth.Read, s.Keys) {
		p.stream = s
		options.Fields = s.Output.Plan.ExprFields(s.Reading)
	}
	if q.Computes() {
		if err := p.compile(options, sort); err != nil {
			return nil, p.refusal(err)
		}
	}
	if options.Fields != nil {
		p.reader.Binding.LearnKinds(&q, options.Fields)
	}
	return p, nil
}

// refusal returns the error for a mistake in the columns of the query.
func (p *preparedQuery) refusal(err error) error {
	if errors.Is(err, errSecretsNeedAdmin) {
		return wire.AsProblem(err, wire.Forbidden)
	}
	err = Invalid(err)
	if p.stream == nil {
		return err
	}
	return wire.Errorf(wire.CodeOf(err), "stream %s: %v", p.stream.Name, err)
}

// compile makes the plan of the query's columns, and resolves the sort terms against those.
func (p *preparedQuery) compile(options expr.Options, sort []query.Sort) (err error) {
	q := p.query
	p.plan, err = aggregate.Compile(aggregate.Spec{GroupBy: q.GroupBy, Select: q.Select, Having: q.Having}, options)
	if err != nil {
		return err
	}
	p.reader.Binding.Plan = new(p.plan.Portable())
	if !p.plan.Grouped() {
		return p.resolveRowSort(options, sort)
	}
	q.Sort = sort
	for _, term := range sort {
		if router.ColumnOf(p.plan.Outputs(), term) < 0 {
			return fmt.Errorf("groups are sorted by their columns, and %.100q is none of %.300s; "+
				"give a column's name, which --sort and a URL take with a leading - for descending order",
				term.Path.String(), p.columnNames())
		}
	}
	return nil
}

func (p *preparedQuery) columnNames() string {
	var names []string
	for _, output := range p.plan.Outputs() {
		names = append(names, output.Name)
	}
	return strings.Join(names, ", ")
}

// resolveRowSort resolves the sort of computed rows. As in SQL, a term names a column of the output or, failing that,
// a field. A column that only copies a field is sorted as that field, so that an index can give the order.
func (p *preparedQuery) resolveRowSort(options expr.Options, sort []query.Sort) error {
	q := p.query
	expressions := make([]string, len(sort))
	computed := false
	for i, term := range sort {
		if column := router.ColumnOf(p.plan.Outputs(), term); column >= 0 {
			program, err := expr.CompileText(q.Select[column].Expr, options)
			if err != nil {
				return err
			}
			slot, copies := program.Slot()
			if !copies || program.Inputs()[slot].Source != expr.FromField || program.Type().Kind == expr.Duration {
				expressions[i] = program.Portable()
				computed = true
				q.Sort = append(q.Sort, term)
				continue
			}
			term.Path = program.Inputs()[slot].Path
		}
		byField := query.Query{Sort: []query.Sort{term}}
		if p.stream != nil {
			if err := p.stream.Output.Plan.Check(&byField, p.stream.Reading); err != nil {
				return err
			}
		}
		q.Sort = append(q.Sort, byField.Sort...)
	}
	if computed {
		p.reader.Binding.Sort = expressions
	}
	return nil
}
