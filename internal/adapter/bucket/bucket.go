// Package bucket reads and writes files in folders and buckets.
package bucket

import (
	"errors"

	"github.com/freshet-hub/freshet/internal/sink"
	"github.com/freshet-hub/freshet/internal/source"
)

// ConnectSource is a source.Connect.
func ConnectSource(source.Spec) (source.Source, error) { return nil, errors.ErrUnsupported }

// ConnectSink is a sink.Connect.
func ConnectSink(sink.Spec) (sink.Target, error) { return nil, errors.ErrUnsupported }
