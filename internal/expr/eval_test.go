package expr_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
)

// flatFields is a schema whose fields are not nested.
type flatFields map[string]expr.Kind

func (f flatFields) Resolve(path []string) ([]string, expr.Type, error) {
	name := expr.JoinPath(path)
	kind, found := f[name]
	if !found {
		return nil, expr.Type{}, fmt.Errorf("field %q is not in the schema", name)
	}
	return path, expr.Type{Kind: kind, Element: expr.Any, Origin: name}, nil
}

var orderFields = flatFields{
	"qty": expr.Int, "price": expr.Decimal, "weight": expr.Double, "email": expr.String, "country": expr.String,
	"is_test": expr.Bool, "placed_at": expr.Timestamp, "day": expr.Date, "wait": expr.Duration, "tags": expr.List,
	"note": expr.String, "extra": expr.Any,
}

const order = `{"qty": 3, "price": 19.90, "weight": 0.1, "email": " Ann@Example.org", "country": "DE",
	"is_test": null, "placed_at": "2025-06-15T15:06:40.000000000Z", "day": "2025-06-15", "wait": "90s",
	"tags": ["new", 7], "extra": {"a": 1e400}}`

func everythingOffered(fields expr.Fields) expr.Options {
	return expr.Options{
		Fields:    fields,
		Key:       true,
		ChangedAt: true,
		Now:       true,
		Meta:      true,
		Lookup:    func(keyexpr.Expr) (expr.Fields, error) { return nil, nil },
		Secret:    func(string) ([]byte, error) { return []byte("key"), nil },
	}
}

// evaluate returns the JSON of an expression's result.
func evaluate(text string, fields expr.Fields, document string) (string, error) {
	program, err := expr.CompileText(text, everythingOffered(fields))
	if err != nil {
		return "", err
	}
	evaluator := program.NewEvaluator()
	evaluator.Lookup = func(key string) ([]byte, error) {
		return map[string][]byte{"countries/DE": []byte(`{"region": {"name": "EU"}}`)}[key], nil
	}
	result, err := evaluator.EvalRecord(&expr.Record{
		Document:  []byte(document),
		Key:       []byte("orders/7"),
		ChangedAt: time.Date(2025, 6, 15, 16, 0, 0, 0, time.UTC),
		Now:       time.Date(2025, 6, 15, 17, 0, 0, 0, time.UTC),
		Meta:      func(name string) expr.Value { return expr.StringValue([]byte(name)) },
	})
	return string(result.AppendJSON(nil)), err
}

func TestResultsAreSpelledAsTypedJSONWithOrWithoutASchema(t *testing.T) {
	for text, want := range map[string]string{
		`qty * price`:                               `59.70`,
		`1 + qty * 2 - -1`:                          `8`,
		`(1 + qty) * 2 % 5`:                         `3`,
		`-qty / 2`:                                  `-1.5`,
		`qty / 0`:                                   `"Infinity"`,
		`0.1 + 0.2 = 0.3`:                           `true`,
		`weight = 0.1`:                              `true`,
		`weight = 0.10000000000000000001`:           `false`,
		`price * 99999999999999999999`:              `1989999999999999999980.10`,
		`round(price)+1`:                            `21`,
		`LOWER(trim(email))`:                        `"ann@example.org"`,
		`concat(country, note, "-", qty)`:           `"DE-3"`,
		`length(note)`:                              `null`,
		`length(tags)`:                              `2`,
		`tags contains qty + 4`:                     `true`,
		`not is_test`:                               `null`,
		`note = null and note >= null`:              `true`,
		`exists is_test and not exists note`:        `true`,
		`qty in (1, 3.0) and qty not in (qty + 1)`:  `true`,
		`if(qty > 2, "many", note)`:                 `"many"`,
		`try(int(email))`:                           `null`,
		`int(email) > 1 and false`:                  `false`,
		`int(email) > 1 or true`:                    `true`,
		`placed_at > now() - duration("2h")`:        `true`,
		`placed_at prefix "2025-06"`:                `true`,
		`changed_at() - placed_at`:                  `"3200s"`,
		`day + 30`:                                  `"2025-07-15"`,
		`day + wait`:                                `"2025-06-15T00:01:30.000000000Z"`,
		`duration("-1d1.5ms")`:                      `"-86400.001500s"`,
		`timestamp(-1.25)`:                          `"1969-12-31T23:59:58.750000000Z"`,
		`date(placed_at, "Pacific/Auckland")`:       `"2025-06-16"`,
		`split_part(key(), "/", -1)`:                `"7"`,
		`string_split("a;;\"", ";")`:                `["a","","\""]`,
		`meta("header.trace")`:                      `"header.trace"`,
		`lookup("countries/{country}").region.name`: `"EU"`,
		`lookup("countries/{note}").region`:         `null`,
		`extra`:                                     `{"a": 1e400}`,
		`hmac("The quick brown fox jumps over the lazy dog", "k")`: `"f7bc83f430538424b13298e6aa6fb143` +
			`ef4d59a14946175997479dbc2d1a3cd8"`,
	} {
		for _, fields := range []expr.Fields{orderFields, nil} {
			got, err := evaluate(text, fields, order)
			testkit.Must(t, err)
			testkit.Equal(t, text+" is "+got, text+" is "+want)
		}
	}
}

func TestOnlyTheOutermostOperatorsOfAFilterTakeNullForFalse(t *testing.T) {
	for text, want := range map[string]string{
		`not is_test`:                    "true",
		`not null`:                       "true",
		`not email`:                      "true",
		`not (is_test or not qty = 3)`:   "true",
		`is_test and int(email) > 1`:     "false",
		`not regexp_matches(note, "a")`:  "true",
		`(not is_test) is null`:          "true",
		`coalesce(not is_test, qty = 4)`: "false",
	} {
		program, err := expr.CompileText(text, expr.Options{Condition: true})
		testkit.Must(t, err)
		result, err := program.NewEvaluator().EvalRecord(&expr.Record{Document: []byte(order)})
		testkit.Must(t, err)
		testkit.Equal(t, text+" is "+string(result.AppendJSON(nil)), text+" is "+want)
	}
}

func TestAFailureNamesItsPlaceAndNoValue(t *testing.T) {
	for text, want := range map[string]string{
		`1 + int(email)`:                   "column 5: int(email): the text is not a number",
		`qty * 9223372036854775807`:        "does not fit an integer of 64 bits",
		`extra.a + 1`:                      "76 digits",
		`lower(qty)`:                       "argument 1 is an integer, but lower() takes a string",
		`email + 1`:                        "concat()",
		`email > now()`:                    "not a time",
		`qty > now()`:                      "an integer cannot be compared with a timestamp",
		`not email`:                        "an operand is a string, and not a boolean",
		`is_test and int(email) > 1`:       "not a number",
		`tags = tags`:                      "cannot be compared",
		`day + 9223372036854775807`:        "outside the years 1 to 9999",
		`not (int(email) > 1 and qty = 3)`: "not a number",
	} {
		_, err := evaluate(text, nil, order)
		testkit.ErrorHas(t, err, want)
		testkit.Equal(t, strings.Contains(err.Error(), "Ann"), false)
	}
}

func TestAValueThatDoesNotFitItsFieldFailsOnlyWhatDependsOnIt(t *testing.T) {
	_, err := evaluate(`1 + qty`, orderFields, `{"qty": "many"}`)
	testkit.ErrorHas(t, err, "column 5: qty: the value is a string, and not an integer")
	got, err := evaluate(`coalesce(1, qty)`, orderFields, `{"qty": "many"}`)
	testkit.Must(t, err)
	testkit.Equal(t, got, "1")
}

func TestAHugeResultIsRefusedBeforeItIsMade(t *testing.T) {
	document := `{"s": "` + strings.Repeat("x", 1<<20) + `", "n": 1e999999999}`
	for _, text := range []string{
		`replace(s, "x", s)`,
		`regexp_replace(substr(s, 1, 9), "", s, "g")`,
		`concat(s, s, s, s, s)`,
		`regexp_matches(s, "(x?){1000}y")`,
		strings.Repeat(`length(upper(s)) + `, 20) + "1",
	} {
		_, err := evaluate(text, nil, document)
		testkit.ErrorHas(t, err, "past a limit")
	}
	for _, text := range []string{`n + 1`, `round(n, 2)`, `int(n)`, `double(n)`, `timestamp(n)`, `1e-999999999 * 2`} {
		_, err := evaluate(text, nil, document)
		testkit.ErrorHas(t, err, "column 1")
	}
}

func TestARecordCannotSteerALookupOutOfItsTemplate(t *testing.T) {
	var allowed keyexpr.Expr
	program, err := expr.CompileText(`lookup("countries/{c}").region`, expr.Options{
		Lookup: func(keys keyexpr.Expr) (expr.Fields, error) {
			allowed = keys
			return nil, nil
		},
	})
	testkit.Must(t, err)
	evaluator := program.NewEvaluator()
	evaluator.Lookup = func(key string) ([]byte, error) {
		testkit.Equal(t, allowed.Matches(key), true)
		testkit.Equal(t, strings.Count(key, "/"), 1)
		return nil, nil
	}
	for _, c := range []string{"a/b", "../secrets", "**", "@hidden", "", strings.Repeat("/", 400)} {
		_, err := evaluator.EvalRecord(&expr.Record{Document: fmt.Appendf(nil, `{"c": %q}`, c)})
		testkit.Must(t, err)
	}
}

func TestAnUnavailableLookupIsNotTheRecordsFault(t *testing.T) {
	program, err := expr.CompileText(`try(lookup("rates/eur").usd)`, everythingOffered(nil))
	testkit.Must(t, err)
	evaluator := program.NewEvaluator()
	down := errors.New("the storage is down")
	evaluator.Lookup = func(string) ([]byte, error) { return nil, down }
	_, err = evaluator.Eval(nil)
	testkit.Equal(t, errors.Is(err, down), true)
	testkit.Equal(t, errors.As(err, new(*expr.Error)), false)
}

func TestOrdinaryEvaluationAllocatesNothing(t *testing.T) {
	program, err := expr.CompileText(`if(not qty = 4 and country in ("DE", "FR") and weight < price,
		concat(sha256(lower(trim(email))), round(qty * price / 2, 1), round(price, 1),
			date_trunc("day", placed_at + wait, "Europe/Berlin")), null)`, expr.Options{Fields: orderFields})
	testkit.Must(t, err)
	evaluator := program.NewEvaluator()
	record := &expr.Record{Document: []byte(order)}
	var out []byte
	allocations := testing.AllocsPerRun(10, func() {
		result, _ := evaluator.EvalRecord(record)
		out = result.AppendJSON(out[:0])
	})
	testkit.Equal(t, string(out[65:]), `29.919.92025-06-14T22:00:00.000000000Z"`)
	testkit.Equal(t, allocations, 0)
}

func TestLowerAndUpperChangeOnlyLettersAtAnyPlaceInALongText(t *testing.T) {
	for name, convert := range map[string]func(string) string{"lower": strings.ToLower, "upper": strings.ToUpper} {
		program, err := expr.CompileText(name+"(s)", expr.Options{})
		testkit.Must(t, err)
		evaluator := program.NewEvaluator()
		for r := range rune(200) {
			for at := range 17 {
				text := "@AZ[`az{\x7f\x00Mm0123z"
				text = text[:at] + string(r) + text[at:]
				got, err := evaluator.Eval([]expr.Value{expr.StringValue([]byte(text))})
				testkit.Must(t, err)
				testkit.Equal(t, string(got.Text()), convert(text))
			}
		}
	}
}

func TestSettingJSONInPlaceGivesWhatFromJSONDoes(t *testing.T) {
	g := seeded(5)
	texts := []string{"", "null", "true", `"a\n"`, `"NaN"`, "0", "-0", "1e3", "999999999999999", "0.1", "[1]"}
	for range 5000 {
		texts = append(texts, g.decimal(9, 7), g.integer())
	}
	for _, text := range texts {
		for _, kind := range []expr.Kind{expr.Int, expr.Double, expr.String, expr.Decimal, expr.Any} {
			got := expr.StringValue([]byte("earlier"))
			got.SetJSON([]byte(text), kind)
			testkit.Equal(t, got, expr.FromJSON([]byte(text), kind))
		}
	}
}
