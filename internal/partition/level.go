package partition

import (
	"context"

	"github.com/freshet-hub/freshet/internal/replica"
)

// Names lists a level of the key tree.
func (s *Set) Names(ctx context.Context, level replica.Level) (names []string, err error) {
	placement := s.Placement()
	partitions := placement.All()
	if level.Prefix != "" && !placement.Spreads(level.Prefix) {
		partitions = []int{placement.Of(level.Prefix)}
	}
	answers, err := s.names.Each(ctx, partitions, level)
	for _, answer := range answers {
		names = level.Merge(names, answer)
	}
	return names, err
}

func namesHere(ctx context.Context, c *Core, level replica.Level) ([]string, error) {
	return c.Storages.Names(ctx, level)
}
