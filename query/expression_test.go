package query_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
)

func mustParse(t *testing.T, text string) query.Filter {
	t.Helper()
	f, err := query.ParseFilter(text)
	testkit.Must(t, err)
	return f
}

func ExamplePlainPart() {
	filter, _ := query.ParseFilter(`state = "CA" and quantity * price > 100`)
	fmt.Println(query.FilterJSON(filter))
	fmt.Println(query.FilterJSON(query.PlainPart(filter)))
	// Output:
	// {"AND":[{"EQ":{"state":"CA"}},{"EXPR":"quantity * price > 100"}]}
	// {"EQ":{"state":"CA"}}
}

func TestOnlyConditionsThatComputeBecomeExpressions(t *testing.T) {
	for text, json := range map[string]string{
		`not is_test`:                     `{"NOT":{"EQ":{"is_test":true}}}`,
		`a != b`:                          `{"EXPR":"a != b"}`,
		`a = 1 or (lower(b) is not null)`: `{"OR":[{"EQ":{"a":1}},{"EXPR":"(lower(b) is not null)"}]}`,
		`1 < a and 1 < 2`:                 `{"AND":[{"EXPR":"1 < a"},{"LT":{"1":2}}]}`,
		`{"EXPR": "a = 1 and a in (b)"}`:  `{"AND":[{"EQ":{"a":1}},{"EXPR":"a in (b)"}]}`,
	} {
		testkit.Equal(t, query.FilterJSON(mustParse(t, text)), json)
		testkit.Equal(t, query.FilterJSON(mustParse(t, json)), json)
	}
}

func TestAFieldInDoubleQuotesIsRefusedInsteadOfMatchingNothing(t *testing.T) {
	for _, text := range []string{`"Origin State" = "Texas"`, `a = 1 and "b" is not null`, `"b" in (1, 2)`} {
		_, err := query.ParseFilter(text)
		testkit.ErrorHas(t, err, "is a string, and not a field")
	}
	mustParse(t, `"Texas" = state`)
}

func TestAQueryCarriesTheTextOfAFilterThatComputesUnlessItWasChanged(t *testing.T) {
	written := mustParse(t, `a = 1  and b = c`)
	for want, filter := range map[string]query.Filter{
		`"a = 1  and b = c"`: written,
		`{"EXPR":"b = c"}`:   written.(query.And)[1],
		`{"EQ":{"a":1}}`:     mustParse(t, "a = 1"),
	} {
		body, err := (&query.Query{Keys: keyexpr.MustParse("k"), Filter: filter}).MarshalJSON()
		testkit.Must(t, err)
		testkit.Equal(t, string(body), `{"keys":"k","filter":`+want+"}")
	}
}

func TestThePlainPartIsAsNarrowAsItCanSafelyBe(t *testing.T) {
	for text, want := range map[string]string{
		`a = 1 or x = y`:                                 "",
		`not (a = 1 and x = y)`:                          "",
		`not (a = 1 or x = y)`:                           "not a = 1",
		`(a = 1 and x = y) or b = 2`:                     "a = 1 or b = 2",
		`c = 3 and not (a = 1 or not (b = 2 and x = y))`: "c = 3 and not (a = 1 or not b = 2)",
	} {
		got := ""
		if plain := query.PlainPart(mustParse(t, text)); plain != nil {
			got = query.FilterText(plain)
		}
		testkit.Equal(t, got, want)
	}
}

func TestAFailureCountsOnlyIfNoOtherConditionDecides(t *testing.T) {
	row := &change.Change{Op: change.Put, Key: "k/1", Value: []byte(`{"a": 1, "n": "x"}`), JSON: true}
	for text, want := range map[string]bool{`int(n) > 0 and a = 2`: false, `int(n) > 0 or key() = "k/1"`: true} {
		passes, err := query.NewMatcher(mustParse(t, text)).Match(row, time.Time{})
		testkit.Must(t, err)
		testkit.Equal(t, passes, want)
	}
	_, err := query.NewMatcher(mustParse(t, `a = 1 and not int(n) > 0`)).Match(row, time.Time{})
	testkit.ErrorHas(t, err, `fails on key "k/1": int(n): the text is not a number`)
}

func TestLimitsApplyToAllExpressionsOfAFilterTogether(t *testing.T) {
	part := `{"EXPR": "a` + strings.Repeat(" + 1", 600) + ` > 0"}`
	mustParse(t, part)
	_, err := query.ParseFilter(`{"OR": [` + part + "," + part + "]}")
	testkit.Equal(t, errors.Is(err, query.ErrLimit), true)

	huge := "string(now())"
	for range 5 {
		huge = "replace(" + huge + `, "0", "0000000000")`
	}
	_, err = query.Bind(mustParse(t, "a = "+huge), query.Environment{Now: time.Unix(0, 0)})
	testkit.Equal(t, errors.Is(err, query.ErrLimit), true)
}

func TestAFilterCannotReadOtherKeys(t *testing.T) {
	for _, text := range []string{`lookup("secrets/a").b = 1`, `{"EXPR": "lookup('secrets/a').b = 1"}`} {
		_, err := query.ParseFilter(text)
		testkit.ErrorHas(t, err, "lookup() cannot be used in a filter")
	}
}
