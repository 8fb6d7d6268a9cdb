package sqldb

import (
	"errors"

	"github.com/freshet-hub/freshet/internal/sink"
)

// ConnectSink is a sink.Connect.
func ConnectSink(sink.Spec) (sink.Target, error) { return nil, errors.ErrUnsupported }
