package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-hub/freshet/keyexpr"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

const (
	maxIndexes    = 16
	maxIndexPaths = 8
	maxIndexText  = 1024
)

// Definition returns the storage in the form that the API uses.
func (s *Storage) Definition() wire.Storage {
	definition := wire.Storage{
		Keys:        s.Keys.Value,
		Volume:      s.Volume,
		StripPrefix: s.StripPrefix,
		History:     s.History.Value,
	}
	for _, index := range s.Indexes {
		definition.Indexes = append(definition.Indexes, wire.Index(index))
	}
	return definition
}

// CheckStorage normalizes a storage's definition and validates all of it except the volume. If it returns an error,
// setting names the setting at fault.
func CheckStorage(name string, s *wire.Storage) (setting string, err error) {
	s.StripPrefix = strings.TrimSuffix(s.StripPrefix, "/")
	switch {
	case !namePattern.MatchString(name):
		return "name", errors.New("a storage needs a name of " + nameRule)
	case name == DefaultStorage:
		return "name", errors.New(`the storage "default" always exists; default_volume says where`)
	case s.Keys.String() == "":
		return "keys", fmt.Errorf(`storage %q needs keys, such as "shop/orders/**"`, name)
	case s.StripPrefix != "" && !isChunkPrefix(s.StripPrefix, s.Keys):
		return "strip_prefix", fmt.Errorf(
			"strip_prefix %.600q must be whole chunks at the start of %s", s.StripPrefix, s.Keys)
	case s.History != 0 && s.Volume == None:
		return "history", fmt.Errorf(`storage %q is on volume "none", which can keep no history`, name)
	}
	return "indexes", checkIndexes(s.Indexes)
}

// isChunkPrefix reports whether prefix consists of whole chunks with which every key of the expression starts.
func isChunkPrefix(prefix string, keys keyexpr.Expr) bool {
	return strings.HasPrefix(keys.Prefix()+"/", prefix+"/") && keyexpr.ValidateKey(prefix) == nil
}

func checkIndexes(indexes []wire.Index) error {
	if len(indexes) > maxIndexes {
		return fmt.Errorf("a storage may have %d indexes", maxIndexes)
	}
	for i, paths := range indexes {
		index := query.Index(paths)
		hasEmptyPath := slices.ContainsFunc(index, func(path query.Path) bool { return path.String() == "" })
		repeated := slices.ContainsFunc(indexes[:i], func(other wire.Index) bool {
			return index.Equal(query.Index(other))
		})
		switch {
		case len(index) == 0 || len(index) > maxIndexPaths:
			return fmt.Errorf("an index has 1 to %d paths", maxIndexPaths)
		case len(index.String()) > maxIndexText || hasEmptyPath:
			return fmt.Errorf("the paths of an index may not be empty, and have at most %d bytes together",
				maxIndexText)
		case repeated:
			return fmt.Errorf("index %s is declared twice", index)
		}
	}
	return nil
}
