package stream

import (
	"bytes"
	"context"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/sequencer"
)

// rewriteHistory converts the old versions of a stream's records, as rewrite does the present ones. It runs on the
// partition's owner.
func (r *Registry) rewriteHistory(ctx context.Context, p *engine.Partition, epoch Epoch) (none struct{}, _ error) {
	s := r.find(epoch.Stream)
	if s == nil || s.Epoch() != epoch {
		return none, sequencer.ErrChanged
	}
	converter, err := s.StoredConverter()
	if err != nil {
		return none, err
	}
	return none, p.Storages.RewriteHistory(ctx, s.Keys, func(put *change.Change) []byte {
		typed, fault := converter.FromJSON(nil, put.Document())
		if fault != nil || bytes.Equal(typed, put.Value) {
			return nil
		}
		return typed
	})
}
