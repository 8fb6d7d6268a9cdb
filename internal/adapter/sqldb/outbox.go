package sqldb

import (
	"errors"

	"github.com/freshet-hub/freshet/internal/source"
)

// ConnectSource is a source.Connect.
func ConnectSource(source.Spec) (source.Source, error) { return nil, errors.ErrUnsupported }
