package query

// ParseNamedList parses columns in the syntax of ParseNamed. Each text has one column, or several with commas between
// them. A comma within parentheses, brackets or quotes belongs to its expression.
func ParseNamedList(texts ...string) (list NamedList) {
	for _, text := range texts {
		start := 0
		depth := 0
		var quote byte
		for at := 0; at < len(text); at++ {
			switch b := text[at]; {
			case b == '\\' && quote != '\'':
				at++
			case quote != 0:
				if b == quote {
					quote = 0
				}
			case b == '"' || b == '\'' || b == '`':
				quote = b
			case b == '(' || b == '[':
				depth++
			case b == ')' || b == ']':
				depth--
			case b == ',' && depth == 0:
				list = append(list, ParseNamed(text[start:at]))
				start = at + 1
			}
		}
		list = append(list, ParseNamed(text[start:]))
	}
	return list
}
