package query_test

import (
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/query"
)

func TestOnlyACommaOutsideAnExpressionSeparatesColumns(t *testing.T) {
	got := query.ParseNamedList(`country, p=quantile(x, 0.5),s=a || "\",(" || '\'`, "`a,b`")
	testkit.Equal(t, got, query.NamedList{
		{Name: "country", Expr: "country"},
		{Name: "p", Expr: "quantile(x, 0.5)"},
		{Name: "s", Expr: `a || "\",(" || '\'`},
		{Name: "a,b", Expr: "`a,b`"},
	})
}
