//go:build !unix

package admit

import "math"

func openFileLimit() uint64 { return math.MaxUint64 }
