package expr

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Limits on one expression.
const (
	// MaxDepth is how deeply parentheses, calls and "not" may nest.
	MaxDepth = 32
	// MaxOperations limits the calls and arithmetic operators together.
	MaxOperations = 1_000
	// MaxLeaves limits the fields and literals together.
	MaxLeaves = 20_000
	// MaxPatternBytes is the length of the longest regular expression.
	MaxPatternBytes = 4 << 10
	// MaxPatternSize limits the instructions of all regular expressions together, and thereby the time of a match.
	MaxPatternSize = 10_000
	// MaxTextBytes is the length of the longest string that a function may make.
	MaxTextBytes = 4 << 20
	// MaxScratchBytes limits the sum of all strings that are made for one record.
	MaxScratchBytes = 16 << 20
	// MaxDigits is how many digits a decimal may have in arithmetic, before and after its point together.
	MaxDigits = 76
)

// ErrLimit is wrapped by the error for an expression that exceeds a limit.
var ErrLimit = errors.New("past a limit")

// Error is a mistake in an expression, or its failure on one record. A failure never quotes the record's values,
// because a transform may exist to hide them.
type Error struct {
	// Column is the position in the expression's text, in characters from 1.
	Column int
	// Cause says what is wrong and, where that is known, what to write instead.
	Cause error
}

func (e *Error) Error() string { return fmt.Sprintf("column %d: %v", e.Column, e.Cause) }

func (e *Error) Unwrap() error { return e.Cause }

// errorAt returns an Error at a byte offset of text.
func errorAt(text string, offset int, format string, args ...any) *Error {
	return &Error{Column: utf8.RuneCountInString(text[:offset]) + 1, Cause: fmt.Errorf(format, args...)}
}

// clip shortens text for a message.
func clip(text string) string {
	const maxBytes = 60
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}

// Nearest returns the one of names that name most likely misspells, or "" if none is near.
func Nearest(name string, names []string) string {
	name = strings.ToLower(clip(name))
	best := ""
	least := len(name)/3 + 2
	for _, candidate := range names {
		if distance := levenshtein.ComputeDistance(name, candidate); distance < least {
			best = candidate
			least = distance
		}
	}
	return best
}

// SuggestSpaces returns advice for an unknown field such as a-b, whose parts are all fields or numbers. It returns ""
// for any other path.
func SuggestSpaces(path []string, isField func(path []string) bool) string {
	text := strings.Join(path, ".")
	if len(text) > 200 || !strings.ContainsAny(text, "+-") {
		return ""
	}
	spaced := strings.NewReplacer("+", " + ", "-", " - ").Replace(text)
	for part := range strings.FieldsSeq(spaced) {
		if strings.Trim(part, "+-0123456789.") != "" && !isField(SplitPath(part)) {
			return ""
		}
	}
	return fmt.Sprintf("+ and - need spaces around them, as in %s", spaced)
}
