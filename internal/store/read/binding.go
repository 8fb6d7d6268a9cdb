package read

import (
	"fmt"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// Binding is what the hub has learned of a query by checking it against a schema. It travels with the query, because a
// partition knows no schemas. The zero Binding is that of a query which computes nothing on JSON without a schema.
type Binding struct {
	Kinds Kinds `json:",omitzero"`
	// Plan has the query's group_by, select and having. It is nil if there are none.
	Plan *aggregate.Portable `json:",omitzero"`
	// Sort is empty unless the query sorts rows by computed columns. It then has an element for each sort term: the
	// term's expression, or "" if the term is a field.
	Sort []string `json:",omitzero"`
}

// Kinds has, by path, the kinds of the scalar fields that a query's filter and sort read, so that the column cache can
// keep them parsed. It implements expr.Fields, and gives every other path the kind Any.
type Kinds map[string]expr.Kind

// LearnKinds sets Kinds from a schema, for a query whose paths have their stored spelling.
func (b *Binding) LearnKinds(q *query.Query, schema expr.Fields) {
	b.Kinds = Kinds{}
	learn := func(path []string) {
		// A duration's JSON does not sort as the duration does, and plain filters and sorts go by the JSON.
		_, typ, err := schema.Resolve(path)
		if err == nil && typ.Kind >= expr.Bool && typ.Kind < expr.Duration {
			b.Kinds[expr.JoinPath(path)] = typ.Kind
		}
	}
	learnAll := func(text string) {
		parsed, err := expr.Parse(text)
		if err == nil {
			eachField(parsed.Root, learn)
		}
	}
	if q.Filter != nil {
		learnAll(query.FilterText(q.Filter))
	}
	for i, term := range q.Sort {
		if i < len(b.Sort) && b.Sort[i] != "" {
			learnAll(b.Sort[i])
		} else {
			learn(term.Path)
		}
	}
}

func eachField(n *expr.Node, visit func(path []string)) {
	if n.Form == expr.Field {
		visit(n.Path)
	}
	for _, arg := range n.Args {
		eachField(arg, visit)
	}
}

// Resolve implements expr.Fields.
func (k Kinds) Resolve(path []string) ([]string, expr.Type, error) {
	return path, k.typeOf(path), nil
}

func (k Kinds) typeOf(path []string) expr.Type {
	if kind, known := k[expr.JoinPath(path)]; known {
		return expr.Type{Kind: kind}
	}
	return expr.Type{Kind: expr.Any}
}

// options returns the environment of the expressions in a query that the hub has prepared.
func (b Binding) options(secrets query.Secrets) expr.Options {
	return expr.Options{Fields: b.Kinds, Place: "a query", Key: true, ChangedAt: true, Secret: secrets}
}

// Compile returns the Plan.
func (b Binding) Compile(secrets query.Secrets) (*aggregate.Plan, error) {
	if b.Plan == nil {
		return nil, wire.Errorf(wire.Invalid, "the query has no columns to compute")
	}
	plan, err := b.Plan.Compile(b.options(secrets))
	if err != nil {
		return nil, wire.AsProblem(err, wire.Invalid)
	}
	return plan, nil
}

// Opaque reports whether the rank of a query's row depends on more than its key and the fields of its value. Neither
// an index nor a database can give such an order.
func (b Binding) Opaque(q *query.Query) bool { return len(b.Sort) > 0 || q.History != nil }

// NewRanker returns the Ranker for the pages of a query's rows.
func (b Binding) NewRanker(q *query.Query) (ranker *query.Ranker, err error) {
	if b.Opaque(q) {
		ranker, err = query.NewOpaqueRanker(q.Token, fmt.Sprint("rows", q.Sort, q.History != nil))
	} else {
		ranker, err = query.NewRanker(q)
	}
	if err != nil {
		return nil, wire.AsProblem(err, wire.Invalid)
	}
	return ranker, nil
}
