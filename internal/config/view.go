package config

import (
	"fmt"
	"slices"

	"github.com/goccy/go-yaml/ast"

	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// View declares a view.
type View struct {
	Name       string
	Definition wire.View
	// Line is the line on which the declaration starts.
	Line int
}

// UnmarshalYAML implements yaml.NodeUnmarshaler. It walks the YAML itself, because the order of the columns matters.
func (v *View) UnmarshalYAML(node ast.Node) (err error) {
	entries, isMapping := entriesOf(node)
	if !isMapping || len(entries) == 0 {
		return wrongNode(node, `a view has settings, as in "- {name: sales, from: orders, group_by: [country]}"`)
	}
	v.Line = entries[0].Key.GetToken().Position.Line
	d := &v.Definition
	texts := map[string]*string{
		"name":   &v.Name,
		"from":   &d.From,
		"where":  &d.Where,
		"having": &d.Having,
		"key":    &d.Key,
		"expiry": &d.Expiry,
	}
	for _, entry := range entries {
		switch name := entry.Key.GetToken().Value; {
		case name == "group_by":
			d.GroupBy, err = columnsOf(entry.Value)
		case name == "select":
			d.Select, err = columnsOf(entry.Value)
		case texts[name] != nil:
			*texts[name], err = textOf(entry.Value)
		default:
			err = errorAt(entry.Key, fmt.Sprintf("unknown setting %.40q; "+
				"a view has name, from, where, group_by, select, having, key and expiry", name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// columnsOf reads names with their expressions, or a list in the syntax of query.ParseNamed.
func columnsOf(node ast.Node) (columns query.NamedList, err error) {
	if _, isMapping := entriesOf(node); isMapping {
		assignments, err := assignmentsOf(node, "")
		for _, a := range assignments {
			columns = append(columns, query.Named{Name: a.Field, Expr: a.Value})
		}
		return columns, err
	}
	texts, err := pathsOf(node)
	for _, text := range texts {
		columns = append(columns, query.ParseNamed(text))
	}
	return columns, err
}

// view checks the name of the ith view. Package view checks the rest, since that needs the streams.
func (c *checker) view(i int) {
	name := c.config.Views[i].Name
	at := fmt.Sprintf("views[%d]", i)
	c.require(name != "", at, "a view needs a name")
	first := slices.IndexFunc(c.config.Views, func(other View) bool { return other.Name == name })
	c.require(first == i, at+".name", "two views are named %q", name)
}
