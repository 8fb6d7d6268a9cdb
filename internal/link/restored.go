package link

import (
	"context"
	"time"

	"github.com/freshet-hub/freshet/internal/catalog"
	"github.com/freshet-hub/freshet/internal/writer"
)

// marks has one record, from when a hub first follows another or is followed. A backup
// carries it into a log with another id, which is how a restore is noticed.
const (
	marks    = catalog.Table[mark](catalog.Linked)
	markName = "hub"
)

type mark struct {
	Log      string    `json:"log"`
	Restored time.Time `json:"restored,omitzero"`
}

func ownID(w *writer.Writer) string {
	feed := w.Keeper.Feed
	return hubID(feed.Position(feed.End()))
}

func markLinked(ctx context.Context, w *writer.Writer) error {
	if known, err := marks.Get(w.Catalog, markName, w.Clock.Now()); known != nil || err != nil {
		return err
	}
	return w.Sequencer.Write(ctx, nil, marks.Put(markName, mark{Log: ownID(w)}))
}

// Restored returns when a hub first started from a backup that was taken while it was
// linked, or the zero time. Another hub may hold what the original took until then. It
// must be called at each start.
func Restored(ctx context.Context, w *writer.Writer) (time.Time, error) {
	known, err := marks.Get(w.Catalog, markName, w.Clock.Now())
	if known == nil {
		return time.Time{}, err
	} else if known.Log != ownID(w) {
		known = &mark{Log: ownID(w), Restored: w.Clock.Now()}
		err = w.Sequencer.Write(ctx, nil, marks.Put(markName, *known))
	}
	return known.Restored, err
}
