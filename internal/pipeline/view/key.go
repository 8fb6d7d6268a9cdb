package view

// This file makes the keys of a view's rows.
//
// A stream's template would not do. It refuses a record whose key field is null, but null is a group like any other.
// It also lets two records share a key, while two groups that did so would overwrite each other.

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/internal/record/transform"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/wire"
)

// These stand for a group's value in a key. No other value is spelled so, because its "%" would be escaped.
const (
	nullChunk  = "%null"
	emptyChunk = "%empty"
)

// maxTemplateBytes limits the text of a key template.
const maxTemplateBytes = keyexpr.MaxLength

// template is a view's key template.
type template struct {
	text string
	keys keyexpr.Expr
	// literals has the text before each placeholder, and after the last one.
	literals []string
	names    []string
	// fields has an entry for each name, once the template is bound to the output.
	fields []keyField
}

// keyField is a column of group_by, or a path in the row of a copy.
type keyField struct {
	group int
	// untyped says that the column may hold both a string and another value with the same text.
	untyped bool
	path    []string
}

// parseTemplate checks a view's key as far as that is possible without a schema.
func parseTemplate(name string, definition wire.View) (template, error) {
	t := template{text: definition.Key}
	if t.text == "" {
		t.text = defaultKey(name, definition)
	}
	t.literals, t.names = schema.SplitTemplate(t.text)
	switch space := wire.Space(t.text); {
	case len(t.text) > maxTemplateBytes:
		return t, fmt.Errorf("its key is past the limit of %d bytes", maxTemplateBytes)
	case strings.Contains(space, "{"):
		return t, fmt.Errorf("its key must start with a chunk of fixed text, as in %q", name+"/"+t.text)
	case strings.Contains(t.text, schema.UniqueID):
		return t, fmt.Errorf("its key cannot have %s; make it of columns of the output", schema.UniqueID)
	}
	if len(t.names) == 0 {
		if err := keyexpr.ValidateKey(t.text); err != nil {
			return t, fmt.Errorf("its key: %w", err)
		}
		t.keys = keyexpr.MustParse(t.text)
		return t, nil
	}
	unbound, err := schema.UnboundTemplate(t.text)
	if err != nil {
		return t, err
	}
	t.keys = unbound.Keys
	return t, nil
}

func defaultKey(name string, definition wire.View) string {
	if len(definition.GroupBy) == 0 {
		return name + "/all"
	}
	chunks := []string{name}
	for _, column := range definition.GroupBy {
		chunks = append(chunks, "{"+column.Name+"}")
	}
	return strings.Join(chunks, "/")
}

// bindGroups checks that the template gives each group a key of its own.
func (t *template) bindGroups(groups []transform.Column) error {
	for i, name := range t.names {
		at := slices.IndexFunc(groups, func(column transform.Column) bool { return column.Name == name })
		if at < 0 {
			return fmt.Errorf("its key names %q, which is not a column of group_by", schema.Clip(name))
		}
		if i > 0 && !strings.Contains(t.literals[i], "/") {
			return fmt.Errorf(`its key has %q and %q in one chunk, so two groups could get the same key; `+
				`put a "/" between them`, t.names[i-1], name)
		}
		t.fields = append(t.fields, keyField{group: at, untyped: groups[at].Kind == expr.Any})
	}
	for _, column := range groups {
		if !slices.Contains(t.names, column.Name) {
			return fmt.Errorf("its key lacks {%s}, so two groups could get the same key; "+
				"add it, or leave the key out", column.Name)
		}
	}
	return nil
}

// bindCopy finds the template's fields in the rows of a copy. Fields is nil if those have no schema.
func (t *template) bindCopy(fields expr.Fields) error {
	if len(t.names) == 0 {
		return errors.New(`a view without group_by or an aggregate function is a copy, ` +
			`and needs a key that names a field, such as "users-by-email/{email}"`)
	}
	for _, name := range t.names {
		path := expr.SplitPath(name)
		if len(path) == 0 || slices.Contains(path, "") {
			return fmt.Errorf("its key has {%s}, which is not the path of a field", schema.Clip(name))
		}
		if fields != nil {
			stored, typ, err := fields.Resolve(path)
			if err != nil {
				return fmt.Errorf("its key names fields of the output: %w", err)
			}
			if typ.Kind == expr.List || typ.Kind == expr.Object {
				return fmt.Errorf("its key names %q, which is not a single value", schema.Clip(name))
			}
			path = stored
		}
		t.fields = append(t.fields, keyField{path: path})
	}
	return nil
}

// groupKey returns the key of a group's row. Different groups get different keys.
func (t *template) groupKey(group []expr.Value) (string, error) {
	key := append(make([]byte, 0, 128), t.literals[0]...)
	text := make([]byte, 0, 64)
	for i, field := range t.fields {
		value := &group[field.group]
		text = value.AppendText(text[:0])
		switch {
		case value.IsNull():
			key = append(key, nullChunk...)
		case len(text) == 0:
			key = append(key, emptyChunk...)
		case field.untyped && rawjson.Valid(text):
			// The string "1" keeps its quotes, which tell it from the number.
			key = appendEscaped(key, value.AppendJSON(text[:0]))
		default:
			key = appendEscaped(key, text)
		}
		key = append(key, t.literals[i+1]...)
	}
	return checkLength(key)
}

// rowKey returns the key of a copy's row. It returns "" if a field of the key is null or empty, so that the row is left
// out as it would be from a database's partial index.
func (t *template) rowKey(row []byte) (string, error) {
	key := append(make([]byte, 0, 128), t.literals[0]...)
	for i, field := range t.fields {
		text := schema.TextAt(row, field.path)
		if len(text) == 0 {
			return "", nil
		}
		key = append(appendEscaped(key, text), t.literals[i+1]...)
	}
	return checkLength(key)
}

// appendEscaped stops one byte past the limit of a key, which is enough for checkLength.
func appendEscaped(key, text []byte) []byte {
	return keyexpr.AppendEscaped(key, text[:min(len(text), keyexpr.MaxLength+1)])
}

func checkLength(key []byte) (string, error) {
	if len(key) > keyexpr.MaxLength {
		return "", fmt.Errorf("its key in the view would be past the limit of %d bytes", keyexpr.MaxLength)
	}
	return string(key), nil
}
