package replica

import "github.com/freshet-hub/freshet/storage"

// Relog returns the mark that a storage has in a copy of its log, which has the
// same points and another id. A mark of any other log stays as it is.
func Relog(text storage.Mark, from, to uint64) storage.Mark {
	m, err := parseMark(text)
	if err != nil || m.Position.Log != from {
		return text
	}
	m.Position.Log = to
	return m.text()
}
