package aggregate_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/aggregate"
	"github.com/freshet-hub/freshet/internal/expr"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
)

func TestAMistakeIsReportedWithItsPlaceAndARemedy(t *testing.T) {
	for _, c := range []struct{ groupBy, selected, having, want string }{
		{"", "n=count(*)", "", `select "n", column 7: write count() in place of count(*)`},
		{"", "n=count(distinct s)", "", "write count_distinct(x)"},
		{"1", "n=count()", "", `group_by "1", column 1: 1 is a constant, and not a field`},
		{`"s"`, "n=count()", "", "in `backquotes` if it has spaces"},
		{"", `n=count_distinct("s")`, "", `column 16: "s" is a constant`},
		{"", "sum(i) as total", "", "write NAME=EXPRESSION"},
		{"", "n=sum(case when i > 1 then i end)", "", "write if(condition, then, else)"},
		{"y=year(t)", "", "", "did you mean date_trunc()?"},
		{"s", "n=summ(i)", "", `select "n", column 1: there is no function "summ"; did you mean sum()?`},
		{"", "n=median(i)", "", "did you mean quantile()?"},
		{"", "n=2 * sum(s)", "", `column 5: sum(s): the value is a string, but sum() takes a number; convert it`},
		{"", "n=sum(nope)", "", `select "n", column 5: field "nope" is not in the schema`},
		{"", "n=sum(i, d)", "", "write sum(number)"},
		{"", "n=max(i, d)", "", "greatest() to compare the values of one row"},
		{"", "n=sum(max(i))", "", "column 5: max() works on a group of rows"},
		{"", "n=quantile(i, 99)", "", "column 13: the fraction of quantile() must be a number from 0 to 1"},
		{"", "n=quantile(i, f)", "", "must be a number from 0 to 1"},
		{"s", "n=sum(i) + d", "", "column 10: d can differ between the rows of a group; add it to group_by"},
		{"s", "k=key()", "", "key() can differ between the rows"},
		{"g=count()", "", "", `group_by "g", column 1: count() works on a group of rows`},
		{"tags", "", "", "the value is a list, but group_by takes a single value"},
		{"s", "total=sum(i)", "totl > 1", `having, column 1: there is no column "totl"; did you mean "total"?`},
		{"s", "n=count()", "quantity > 1", "a filter tests the fields of rows"},
		{"s", "n=count()", "n", "not a condition"},
		{"s", "n=count()", `n = "a"`, "n, which is an integer"},
		{"", "i", "i > 1", "having: it tests groups"},
		{"s", "s=count()", "", `two columns are named "s"`},
	} {
		_, err := aggregate.Compile(specOf(c.groupBy, c.selected, c.having), expr.Options{Fields: typedFields()})
		testkit.ErrorHas(t, err, c.want)
	}
}

func TestTheCallsOfAPlanAreLimited(t *testing.T) {
	var selected strings.Builder
	for i := range aggregate.MaxCalls/2 + 1 {
		fmt.Fprintf(&selected, "c%d=min(a%[1]d) + max(a%[1]d);", i)
	}
	_, err := aggregate.Compile(specOf("", selected.String(), ""), expr.Options{})
	testkit.Equal(t, errors.Is(err, expr.ErrLimit), true)
}

func TestOutputsHaveTypes(t *testing.T) {
	spec := specOf("s", "count(); sum(i); sum(d); sum(f); avg(i); min(t); max(t) - min(t)", "")
	plan := compile(t, spec, typedFields())
	var got []string
	for _, output := range plan.Outputs() {
		got = append(got, fmt.Sprint(output.Type.Kind, " ", output.Type.Origin, " ", output.Whole))
	}
	testkit.Equal(t, got, []string{
		"a string s false", "an integer <nil> false", "a decimal <nil> true", "a decimal <nil> false",
		"a double <nil> false", "a double <nil> false", "a timestamp t false", "a duration <nil> false",
	})
}
