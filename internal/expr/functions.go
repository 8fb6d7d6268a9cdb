package expr

import "maps"

// operators returns the definitions of the operators, by the names of their nodes.
func operators() map[string]*function {
	all := map[string]*function{
		"+":      additive(addition, add),
		"-":      additive(subtraction, subtract),
		"*":      multiplicative(multiplication, multiply),
		"%":      multiplicative(remainder, modulo),
		"/":      {params: []kinds{numbers, numbers}, result: Double, kernel: divide, batch: batchDivide},
		"negate": {params: []kinds{numbers | 1<<Duration}, kernel: negate, prepare: typeOfFirst},

		"=":        comparison(equal),
		"<":        comparison(less),
		"<=":       comparison(less | equal),
		">":        comparison(greater),
		">=":       comparison(greater | equal),
		"in":       predicate(isAmong, prepareIn),
		"prefix":   predicate(hasPrefix, preparePrefix),
		"contains": predicate(nil, prepareContains),
		"exists": {
			params: []kinds{anything}, result: Bool, strictness: takesFailures, kernel: exists, batch: batchExists,
		},

		".": {params: []kinds{anything}, prepare: prepareMember},
	}
	maps.Copy(all, logic(threeValued).operators())
	return all
}

// functions returns the definitions of the functions. docs/expressions.md has a row for each.
func functions() map[string]*function {
	all := map[string]*function{}
	for _, group := range [][]*function{
		textFunctions(), patternFunctions(), choiceFunctions(), numberFunctions(), conversionFunctions(),
		timeFunctions(), environmentFunctions(),
	} {
		for _, f := range group {
			all[f.name()] = f
		}
	}
	return all
}
