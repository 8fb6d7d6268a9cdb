package expr

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// tokenPattern matches the next token: a quoted text, an operator of two characters, a word, or any one character.
// A word may hold + and -, so a-b is one token.
var tokenPattern = regexp.MustCompile(`^(?s:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|` + "`(?:[^`]|``)*`" +
	`|[=!<>]=|<>|(?:[\pL\pM\pN_.$@+-]|\\.)+|.)`)

// lexer is a position in the tokens of a text. The parser copies it to look ahead.
type lexer struct {
	text string
	// token is the next token, or empty at the end of the text, and at is its offset.
	token string
	at    int
	// end is the offset just past the previous token.
	end int
}

func (l *lexer) advance() { l.skip(len(l.token)) }

// skip consumes the first n bytes of the next token.
func (l *lexer) skip(n int) {
	l.end = l.at + n
	rest := strings.TrimLeftFunc(l.text[l.end:], unicode.IsSpace)
	l.at = len(l.text) - len(rest)
	l.token = tokenPattern.FindString(rest)
}

// accept consumes the next token if it is word, in any case, and reports whether it did.
func (l *lexer) accept(word string) bool {
	found := strings.EqualFold(l.token, word)
	if found {
		l.advance()
	}
	return found
}

// require consumes the next token, which must be word.
func (l *lexer) require(word string) error {
	if !l.accept(word) {
		return l.expected(`"` + word + `"`)
	}
	return nil
}

func (l *lexer) expected(what string) error {
	found := fmt.Sprintf("%.40q", l.token)
	switch strings.ToLower(l.token) {
	case "":
		found = "the end"
	case `"`, "'", "`":
		found = "a quote that is never closed"
	case "“", "”", "‘", "’":
		found = "a curly quote; type a straight one"
	case "|":
		found += `; write "or" for a choice, and concat(a, b) to join strings`
	case "&":
		found += `; write "and"`
	case "like", "ilike":
		found += `; write a prefix "x", a contains "x" or regexp_matches(a, "pattern")`
	case "between":
		found += "; write a >= 1 and a <= 9"
	case "when":
		found += "; write if(condition, then, else)"
	case "as":
		found += "; write NAME=EXPRESSION to name a column, and int(a) or the like to convert a value"
	}
	return errorAt(l.text, l.at, "expected %s, found %s", what, found)
}

// literal returns the JSON text of the next token, if that token is a literal.
func (l *lexer) literal() (json string, ok bool) {
	switch {
	case len(l.token) > 1 && l.token[0] == '\'':
		return string(rawjson.AppendQuoted(nil, strings.ReplaceAll(l.token[1:len(l.token)-1], "''", "'"))), true
	case strings.HasPrefix(l.token, `"`):
		json = l.token
	default:
		json = strings.ToLower(l.token)
	}
	return json, rawjson.Valid([]byte(json))
}

// acceptLiteral consumes the next token if it is a literal, and reports whether it did.
func (l *lexer) acceptLiteral() bool {
	_, found := l.literal()
	if found {
		l.advance()
	}
	return found
}

// atPath reports whether the next token can be read as a path.
func (l *lexer) atPath() bool {
	first, _ := utf8.DecodeRuneInString(l.token)
	return first == '`' && len(l.token) > 1 ||
		unicode.IsLetter(first) || unicode.IsNumber(first) || strings.ContainsRune(`_$@\`, first)
}

// atDigit reports whether the next token starts with a digit.
func (l *lexer) atDigit() bool { return l.token != "" && isDigit(l.token[0]) }

func isDigit(c byte) bool { return c-'0' <= 9 }

// path consumes the next token as a path.
func (l *lexer) path() []string {
	text := l.token
	if text[0] == '`' {
		text = strings.ReplaceAll(text[1:len(text)-1], "``", "`")
	}
	l.advance()
	return SplitPath(text)
}

// openList consumes the bracket that opens a list, and returns the one that closes it. It returns "" if no list starts.
func (l *lexer) openList() (closing string) {
	switch {
	case l.accept("("):
		return ")"
	case l.accept("["):
		return "]"
	}
	return ""
}

// atPlainTest reports whether what follows is a whole condition that tests one word against literals only, such as
// 2024 > 5. The word is then a field, even if it is spelled like a literal.
func (l *lexer) atPlainTest() bool {
	ahead := *l
	ahead.advance()
	return ahead.acceptLiteralTest() &&
		(ahead.token == "" || ahead.accept(")") || ahead.accept("and") || ahead.accept("or"))
}

func (l *lexer) acceptLiteralTest() bool {
	if comparisons[strings.ToLower(l.token)] != "" {
		l.advance()
		return l.acceptLiteral()
	}
	is := l.accept("is")
	l.accept("not")
	if is {
		return l.accept("null")
	}
	if !l.accept("in") {
		return false
	}
	closing := l.openList()
	for count := 0; count < MaxLeaves && l.acceptLiteral(); count++ {
		l.accept(",")
	}
	return closing != "" && l.accept(closing)
}
