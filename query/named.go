package query

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// Named is one column of a query's output: an expression in the text syntax, and the name of its result.
type Named struct {
	Name string
	Expr string
}

// namePrefix matches the "NAME=" of the command line's syntax.
var namePrefix = regexp.MustCompile(`^[\pL_][\pL\pN_.-]*=`)

// ParseNamed parses a column in the command line's syntax, which is NAME=EXPRESSION with no space before the "=". An
// expression alone, such as a field, is its own name, without the backquotes that a field may need.
func ParseNamed(text string) Named {
	text = strings.TrimSpace(text)
	if prefix := namePrefix.FindString(text); prefix != "" {
		return Named{Name: strings.TrimSuffix(prefix, "="), Expr: text[len(prefix):]}
	}
	if field, err := expr.Parse(text); err == nil && field.Root.Form == expr.Field && text[0] == '`' {
		return Named{Name: strings.Join(field.Root.Path, "."), Expr: text}
	}
	return Named{Name: text, Expr: text}
}

// ParseNamedList parses columns in the syntax of ParseNamed. Each text has one column, or several with commas between
// them. A comma within parentheses, brackets or quotes belongs to its expression.
func ParseNamedList(texts ...string) (list NamedList) {
	for _, text := range texts {
		start := 0
		depth := 0
		var quote byte
		for at := 0; at < len(text); at++ {
			switch b := text[at]; {
			case b == '\\' && quote != '\'':
				at++
			case quote != 0:
				if b == quote {
					quote = 0
				}
			case b == '"' || b == '\'' || b == '`':
				quote = b
			case b == '(' || b == '[':
				depth++
			case b == ')' || b == ']':
				depth--
			case b == ',' && depth == 0:
				list = append(list, ParseNamed(text[start:at]))
				start = at + 1
			}
		}
		list = append(list, ParseNamed(text[start:]))
	}
	return list
}

// NamedList is a list of columns. Its JSON form is an object from names to expressions, whose order matters. A list of
// strings in the syntax of ParseNamed is accepted too.
type NamedList []Named

// MarshalJSON returns the columns as an object.
func (l NamedList) MarshalJSON() ([]byte, error) {
	object := []byte{'{'}
	for i, column := range l {
		if i > 0 {
			object = append(object, ',')
		}
		object = append(rawjson.AppendQuoted(object, []byte(column.Name)), ':')
		object = rawjson.AppendQuoted(object, []byte(column.Expr))
	}
	return append(object, '}'), nil
}

var errNamedList = errors.New(`columns are names with the text of their expressions, such as {"n": "count()"}`)

// UnmarshalJSON reads an object or a list of strings.
func (l *NamedList) UnmarshalJSON(data []byte) error {
	*l = nil
	decoder := jsontext.NewDecoder(bytes.NewReader(data), jsontext.AllowDuplicateNames(true))
	opening, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	kind := opening.Kind()
	if kind == 'n' {
		return nil
	}
	var texts []string
	for decoder.PeekKind() == '"' {
		token, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		texts = append(texts, token.String())
	}
	switch closing := decoder.PeekKind(); {
	case kind == '{' && closing == '}':
		for i := 0; i < len(texts); i += 2 {
			*l = append(*l, Named{Name: texts[i], Expr: texts[i+1]})
		}
	case kind == '[' && closing == ']':
		for _, text := range texts {
			*l = append(*l, ParseNamed(text))
		}
	default:
		return errNamedList
	}
	return nil
}

// Without returns the columns of l that others does not have. A select may repeat a column of group_by, as in SQL, and
// the output then has that column once.
func (l NamedList) Without(others NamedList) NamedList {
	return slices.DeleteFunc(slices.Clone(l), func(column Named) bool { return slices.Contains(others, column) })
}

// CheckColumns checks the names and the number of the output's columns. Their expressions are checked by the hub,
// which knows the schema.
func CheckColumns(groupBy, selected NamedList) error {
	switch {
	case len(groupBy) > MaxGroupTerms:
		return fmt.Errorf(`"group_by" is %w: it may have %d terms`, ErrLimit, MaxGroupTerms)
	case len(selected) > MaxFields:
		return fmt.Errorf(`"select" is %w: it may have %d columns`, ErrLimit, MaxFields)
	}
	seen := make(map[string]bool)
	for _, list := range []NamedList{groupBy, selected.Without(groupBy)} {
		for _, column := range list {
			switch {
			case column.Name == "":
				return fmt.Errorf("the column %.100q needs a name", column.Expr)
			case seen[column.Name]:
				return fmt.Errorf("two columns are named %.100q; name one otherwise, as NAME=EXPRESSION", column.Name)
			}
			seen[column.Name] = true
		}
	}
	return nil
}
