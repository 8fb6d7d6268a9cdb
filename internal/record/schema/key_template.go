package schema

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/keyexpr"
)

// UniqueID is the placeholder for an id that is unique to each record.
const UniqueID = "{@id}"

var placeholderPattern = regexp.MustCompile(`\{[^{}]*\}`)

// Template makes a record's key from its typed JSON. That of a captured table has only Text and Keys, and makes none.
type Template struct {
	// Text is the template, with its fields named as the schema names them.
	Text string
	// Keys holds every key that the template can make.
	Keys keyexpr.Expr
	// Keyless says that the template has UniqueID, so that no two records get the same key.
	Keyless bool

	// literals has the text before each placeholder, and after the last one.
	literals     []string
	placeholders []placeholder
}

// placeholder is a field in a template. Its path is nil for UniqueID.
type placeholder struct {
	path []string
	kind Kind
}

func (p placeholder) field() string { return strings.Join(p.path, ".") }

// Template compiles a key template such as "shop/orders/{id}".
func (p *Plan) Template(text string) (*Template, error) {
	t := &Template{literals: placeholderPattern.Split(text, -1)}
	err := t.parseLiterals()
	if err == nil {
		err = t.parsePlaceholders(p, placeholderPattern.FindAllString(text, -1))
	}
	if err != nil {
		return nil, fmt.Errorf("key template %q: %w", Clip(text), err)
	}
	return t, nil
}

// SplitTemplate returns the names in a template's placeholders, and the text before each and after the last.
func SplitTemplate(text string) (literals, names []string) {
	for _, braced := range placeholderPattern.FindAllString(text, -1) {
		names = append(names, braced[1:len(braced)-1])
	}
	return placeholderPattern.Split(text, -1), names
}

// UnboundTemplate compiles a template for a stream that has no schema yet. It has no fields, and makes no keys.
func UnboundTemplate(text string) (*Template, error) {
	t := &Template{Text: text, Keyless: strings.Contains(text, UniqueID), literals: placeholderPattern.Split(text, -1)}
	if err := t.parseLiterals(); err != nil {
		return nil, fmt.Errorf("key template %q: %w", Clip(text), err)
	}
	t.literals = nil
	return t, nil
}

// parseLiterals checks that the template makes valid keys, by trying it with a sample value, and sets t.Keys.
func (t *Template) parseLiterals() (err error) {
	sample := strings.Join(t.literals, "x")
	if err := keyexpr.ValidateKey(sample); err != nil {
		return err
	}
	if strings.ContainsAny(sample, "{}") {
		return errors.New("a brace is not closed")
	}
	if len(t.literals) == 1 {
		return errors.New(`it names no field, so all records would share one key; write one such as "orders/{id}"`)
	}
	t.Keys, err = keyexpr.Parse(strings.Join(t.literals, "$*"))
	if err != nil {
		return err
	}
	if !t.Keys.Matches(sample) {
		return errors.New(`a chunk that starts with "@" cannot hold a field`)
	}
	return nil
}

// parsePlaceholders looks up the field of each placeholder, and sets t.Text.
func (t *Template) parsePlaceholders(p *Plan, written []string) error {
	var text strings.Builder
	text.WriteString(t.literals[0])
	for i, braced := range written {
		var found placeholder
		if braced == UniqueID {
			t.Keyless = true
		} else {
			var err error
			found, err = p.keyField(braced[1 : len(braced)-1])
			if err != nil {
				return err
			}
			braced = "{" + found.field() + "}"
		}
		t.placeholders = append(t.placeholders, found)
		text.WriteString(braced + t.literals[i+1])
	}
	t.Text = text.String()
	return nil
}

func (p *Plan) keyField(name string) (found placeholder, err error) {
	fields := p.Column(name)
	if fields == nil {
		return found, fmt.Errorf("the schema has no field %q; %s", Clip(name), p.suggest(name))
	}
	last := fields[len(fields)-1]
	if last.Kind == Value && last.single() {
		return found, fmt.Errorf("field %q may hold any JSON, and a key needs a single value of one type. "+
			"An inferred field is so if its values have mixed types, or if it comes from a list with a null in it; "+
			"give it a type in the schema, or in a set step with string() or int()", name)
	}
	if last.HoldsJSON() {
		return found, fmt.Errorf("field %q is not a single value", name)
	}
	found.kind = last.Kind
	for _, f := range fields {
		found.path = append(found.path, f.Name)
	}
	return found, nil
}

// KeysWithIDPrefix returns a set that has all the keys whose unique id starts with some hexadecimal digits.
func (t *Template) KeysWithIDPrefix(digits string) (keyexpr.Expr, error) {
	narrowed := strings.ReplaceAll(t.Text, UniqueID, digits+UniqueID)
	return keyexpr.Parse(placeholderPattern.ReplaceAllLiteralString(narrowed, "$*"))
}

// Respells compares t with a template of the same text under an older schema. It returns a field whose new type would
// spell its stored values in another way, and so give them other keys. It returns "" if there is none.
func (t *Template) Respells(old *Template) string {
	for i, now := range t.placeholders[:min(len(t.placeholders), len(old.placeholders))] {
		was := old.placeholders[i].kind
		wasExact := was == Int64 || was == Uint64 || was == Decimal
		if now.kind == Timestamp && was == Date || now.kind == Double && wasExact {
			return now.field()
		}
	}
	return ""
}

// Fields lists the record's top-level fields that the key is made from.
func (t *Template) Fields() (names []string) {
	for _, p := range t.placeholders {
		if p.path != nil {
			names = append(names, p.path[0])
		}
	}
	return names
}

// AppendKey appends the key of a typed record. The id takes the place of UniqueID.
func (t *Template) AppendKey(dst, record []byte, id change.Version) ([]byte, *Error) {
	if len(t.literals) == 0 {
		return dst, reject("only the capture of a table makes the keys %s", t.Keys)
	}
	start := len(dst)
	dst = append(dst, t.literals[0]...)
	for i := range t.placeholders {
		p := &t.placeholders[i]
		if p.path == nil {
			dst = id.AppendString(dst)
		} else {
			text := TextAt(record, p.path)
			if len(text) == 0 {
				return dst, reject("it is part of the key, and has no value").within(p.field())
			}
			// One byte past the limit is enough to be rejected below.
			dst = keyexpr.AppendEscaped(dst, text[:min(len(text), keyexpr.MaxLength+1)])
		}
		dst = append(dst, t.literals[i+1]...)
	}
	if len(dst)-start > keyexpr.MaxLength {
		return dst, reject("the key %q is past the limit of %d bytes", Clip(dst[start:]), keyexpr.MaxLength)
	}
	return dst, nil
}

// TextAt returns the scalar at a path of a record, without quotes. It returns nothing for null.
func TextAt(record []byte, path []string) []byte {
	value := record
	for _, name := range path {
		value = rawjson.Member(value, name)
	}
	switch rawjson.KindOf(value) {
	case rawjson.Null:
		return nil
	case rawjson.String:
		return rawjson.Unquote(value)
	}
	return value
}
