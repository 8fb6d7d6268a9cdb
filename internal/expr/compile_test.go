package expr_test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

var mistakes = map[string]string{
	`名前 = 1`:                              `column 1: field "名前" is not in the schema`,
	`"é" = lowr(email)`:                   `column 7: there is no function "lowr"; did you mean lower()?`,
	`substring(email, 1)`:                 "did you mean substr()?",
	`sum(qty)`:                            "works on a group of rows",
	`1 + price-qty`:                       "column 5: there is no field \"price-qty\"; + and - need spaces around them",
	`email LIKE "a%"`:                     "regexp_matches(",
	`email not like "a%"`:                 "regexp_matches(",
	`qty between 1 and 2`:                 "write a >= 1 and a <= 9",
	`qty > 1 && qty < 3`:                  `write "and"`,
	`qty > 1 || qty < 3`:                  `write "or"`,
	`this.qty > 1`:                        `leave out "this."`,
	`qty+1`:                               "as in qty + 1",
	`country = Texas`:                     `a string goes in quotes, as in "Texas"`,
	`day > 2025-06-15`:                    `column 7: "2025-06-15" is not a number`,
	`substr(email)`:                       "has 1 argument here; write substr(text, start[, length])",
	`lower(qty)`:                          "column 7: qty is an integer, but lower() takes a string; convert it with",
	`email + "x"`:                         "join strings with concat()",
	`email || "x"`:                        "concat(a, b) to join strings",
	`qty * 2 = "6"`:                       `column 11: "6" is a string, and cannot be compared with qty * 2`,
	`qty and is_test`:                     "qty is an integer, and not a condition",
	`if(is_test, qty, email)`:             "column 18: email is a string, but an earlier argument of if()",
	`placed_at + 1`:                       `duration("15m")`,
	`placed_at > "June"`:                  `column 13: "June": the text is not a time`,
	`email contains "@"`:                  "regexp_matches()",
	`regexp_matches(email, "(a")`:         "column 23: the pattern is not valid: missing closing )",
	`regexp_matches(email, "\d")`:         "between 'single quotes' a backslash needs no escape",
	`regexp_matches(email, note)`:         "the pattern of regexp_matches() must be a quoted string",
	`regexp_matches(email, "a", "g")`:     "there is no option 'g'",
	`regexp_extract(email, "(a)", 2)`:     "the pattern has no group 2",
	`regexp_replace(email, "a", '\1')`:    "the pattern has no group 1",
	`date_trunc("dya", placed_at)`:        `column 12: there is no unit "dya"; did you mean "day"?`,
	`date(placed_at, "Berlin")`:           `there is no time zone "Berlin"; write a name such as "Europe/Berlin"`,
	`date(placed_at, "Local")`:            "there is no time zone",
	`duration("15 minutes")`:              "the units are ns, us, ms, s, m, h, d and w",
	`meta("row")`:                         `there are "file", "line", "key" and "header.NAME"`,
	`lookup("countries/{contry}").region`: `field "contry" is not in the schema`,
	`lookup("countries/**")`:              "column 8",
	`lookup(email)`:                       "must be a quoted string",
	`lower(email).x`:                      "has no fields",
	`9223372036854775807 + 1`:             "does not fit an integer of 64 bits",
	`lower(email`:                         `column 12: expected ")", found the end`,
}

func TestAMistakeIsReportedWithItsColumnAndAdvice(t *testing.T) {
	for text, want := range mistakes {
		_, err := expr.CompileText(text, everythingOffered(orderFields))
		testkit.ErrorHas(t, err, want)
	}
}

func TestAFunctionOfTheEnvironmentWorksOnlyWhereItIsOffered(t *testing.T) {
	for _, text := range []string{`key()`, `changed_at()`, `now()`, `meta("file")`, `lookup("a")`, `hmac(a, "k")`} {
		_, err := expr.CompileText(text, expr.Options{Place: "a view"})
		testkit.ErrorHas(t, err, "() cannot be used in a view")
	}
}

func TestAnExpressionPastALimitIsRefused(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("(", 1<<20),
		strings.Repeat("abs(", 1<<20),
		strings.Repeat("- ", 1<<20),
		strings.Repeat("not ", 1<<20),
		strings.Repeat("a + ", 1<<20),
		"concat(" + strings.Repeat("a,", 1<<20),
		strings.Repeat("a.", 1000) + "a",
		`regexp_matches(a, "` + strings.Repeat("a", 5000) + `")`,
		`regexp_matches(a, "` + strings.Repeat("a{1000}", 20) + `")`,
	} {
		_, err := expr.CompileText(text, expr.Options{})
		testkit.Equal(t, errors.Is(err, expr.ErrLimit), true)
	}
}

func TestTheTypeKeepsTheOriginOfAFieldThatPassesThrough(t *testing.T) {
	for text, want := range map[string]expr.Type{
		`email`:                        {Kind: expr.String, Origin: "email"},
		`if(is_test, null, tags)`:      {Kind: expr.List, Origin: "tags"},
		`nullif(country, "")`:          {Kind: expr.String, Origin: "country"},
		`coalesce(country, "XX")`:      {Kind: expr.String},
		`coalesce(qty, price)`:         {Kind: expr.Decimal},
		`coalesce(day, "2025-01-01")`:  {Kind: expr.Date},
		`qty * 2`:                      {Kind: expr.Int},
		`price * weight`:               {Kind: expr.Double},
		`placed_at - day`:              {Kind: expr.Duration},
		`int(null)`:                    {Kind: expr.Int},
		`meta("line")`:                 {Kind: expr.Int},
		`lookup("rates/{country}").eu`: {Kind: expr.Any},
	} {
		program, err := expr.CompileText(text, everythingOffered(orderFields))
		testkit.Must(t, err)
		testkit.Equal(t, []any{text, program.Type().Kind, program.Type().Origin}, []any{text, want.Kind, want.Origin})
	}
}

func TestPortableTextComparesAFieldWithAConstantInItsStoredSpelling(t *testing.T) {
	options := expr.Options{Fields: orderFields, FixedNow: time.Date(2025, 6, 15, 12, 0, 0, 0, time.UTC)}
	for text, want := range map[string]string{
		`now() - duration("15m") < placed_at`: `placed_at > "2025-06-15T11:45:00.000000000Z"`,
		`day >= now()`:                        `day > "2025-06-15"`,
		`day = date(now())`:                   `day = "2025-06-15"`,
		`price in (1 + 1, 2.5)`:               `price in (2, 2.5)`,
		`not 1 < weight or try(weight > 1)`:   `not weight > 1 or try(double(weight) > 1)`,
		`wait > duration("1m")`:               `duration(wait) > duration("60s")`,
		`(qty + 1) * price > weight`:          `(qty + 1) * numeric(price) > double(weight)`,
	} {
		program, err := expr.CompileText(text, options)
		testkit.Must(t, err)
		testkit.Equal(t, program.Portable(), want)
	}
}

func TestPortableTextComputesWithADecimalThatIsNotFinite(t *testing.T) {
	typed, err := expr.CompileText("price * 2", expr.Options{Fields: orderFields})
	testkit.Must(t, err)
	portable, err := expr.CompileText(typed.Portable(), expr.Options{})
	testkit.Must(t, err)
	for price, want := range map[string]string{`"NaN"`: `"NaN"`, `"-Infinity"`: `"-Infinity"`, "1.25": "2.50"} {
		got, err := portable.NewEvaluator().EvalRecord(&expr.Record{Document: []byte(`{"price":` + price + `}`)})
		testkit.Must(t, err)
		testkit.Equal(t, string(got.AppendJSON(nil)), want)
	}
}

func TestTheManualListsEveryFunction(t *testing.T) {
	manual, err := os.ReadFile("../../docs/expressions.md")
	testkit.Must(t, err)
	for _, name := range expr.FunctionNames() {
		if !strings.Contains(string(manual), "\n| `"+name+"(") {
			t.Errorf("docs/expressions.md has no row for %s()", name)
		}
	}
}

// sampleTexts returns right and wrong expressions, in a fixed order.
func sampleTexts() []string {
	texts := slices.Sorted(maps.Keys(mistakes))
	for seed := range 100 {
		texts = append(texts, seeded(seed).expression("C", 2))
	}
	return append(texts, sameInSQL...)
}

// checkAnyText requires that a text is refused with a position, or else has portable text and results that are JSON.
func checkAnyText(t *testing.T, text string, rows []string) {
	for _, fields := range []expr.Fields{nil, orderFields, testFields()} {
		program, err := expr.CompileText(text, everythingOffered(fields))
		if err != nil {
			testkit.Equal(t, errors.As(err, new(*expr.Error)), true)
			continue
		}
		if _, err := expr.Parse(program.Portable()); err != nil && !errors.Is(err, expr.ErrLimit) {
			t.Fatalf("%s gives %s: %v", text, program.Portable(), err)
		}
		for _, row := range rows {
			if result, _ := evaluate(text, fields, row); !json.Valid([]byte(result)) {
				t.Fatalf("%s gives %s, which is not JSON", text, result)
			}
		}
	}
}

func FuzzExpression(f *testing.F) {
	for _, text := range sampleTexts() {
		f.Add(text)
	}
	rows := append(seeded(4).rows(3), order)
	f.Fuzz(func(t *testing.T, text string) { checkAnyText(t, text, rows) })
}

func TestSplicedTextIsRefusedOrRuns(t *testing.T) {
	g := seeded(5)
	rows := append(g.rows(1), order)
	texts := sampleTexts()
	for range testkit.Scale(5000, 500_000) {
		text := g.one(texts...)
		other := g.one(texts...)
		cut := g.IntN(len(text) + 1)
		insertion := g.one(other[g.IntN(len(other)):], other, "", "-", "null", "1e999", "\xff", "(", "`", ".a", "0")
		checkAnyText(t, text[:cut]+insertion+text[min(len(text), cut+g.IntN(4)):], rows)
	}
}
