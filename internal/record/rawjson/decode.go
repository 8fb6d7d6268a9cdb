package rawjson

import (
	"errors"
	"fmt"
	"reflect"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Lenient has the options with which package json reads and writes every value that Valid accepts. It also writes
// the members of a map in order of name.
var Lenient = json.JoinOptions(
	jsontext.AllowDuplicateNames(true),
	jsontext.AllowInvalidUTF8(true),
	jsontext.PreserveRawStrings(true),
	json.Deterministic(true),
)

// Decode reads a request into v. Unless options say otherwise an unknown member is
// an error. Errors speak of the request's members, not of Go's types.
func Decode(data []byte, v any, options ...json.Options) error {
	if !utf8.Valid(data) {
		return errors.New("the body is not UTF-8")
	}
	// A request may carry a user's value, which may be anything that Valid accepts.
	defaults := []json.Options{json.RejectUnknownMembers(true), Lenient}
	err := json.Unmarshal(data, v, append(defaults, options...)...)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("the body is not JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	place := "the body"
	if semantic.JSONPointer != "" {
		place = fmt.Sprintf("member %.200q", string(semantic.JSONPointer[1:]))
	}
	switch {
	case errors.Is(semantic.Err, json.ErrUnknownName):
		return fmt.Errorf("%s is unknown", place)
	case semantic.GoType == reflect.TypeFor[time.Time]():
		return fmt.Errorf(`%s must be a time such as "2025-06-15T12:00:00Z"`, place)
	case semantic.Err != nil:
		return fmt.Errorf("%s: %w", place, semantic.Err)
	}
	return fmt.Errorf("%s must be %s", place, kindFor(semantic.GoType))
}

// kindFor returns the kind of JSON value that a Go type is decoded from.
func kindFor(t reflect.Type) Kind {
	switch t.Kind() {
	case reflect.Bool:
		return Bool
	case reflect.String:
		return String
	case reflect.Slice:
		return Array
	case reflect.Struct, reflect.Map:
		return Object
	default:
		return Number
	}
}
