package hub

import (
	"context"
	"io"

	"github.com/freshet-hub/freshet/internal/auth"
	"github.com/freshet-hub/freshet/wire"
)

// Backups makes copies of the hub.
type Backups interface {
	// Write sends a backup. It refuses before it writes anything.
	Write(ctx context.Context, to io.Writer) (wire.Backup, error)
}

// Backup sends a backup to an admin of the whole hub. It is cut off when the
// caller is revoked or the hub drains.
func (h *Hub) Backup(ctx context.Context, c *auth.Caller, to io.Writer) error {
	if err := Root(c); err != nil {
		return err
	}
	if h.Backups == nil {
		return wire.Errorf(wire.Conflict, "a cluster's nodes keep no data; back up its databases and its two Kafka topics with their own tools")
	}
	ctx, release := h.lasting(ctx, c)
	defer release()
	backup, err := h.Backups.Write(ctx, to)
	if err == nil {
		h.partitions.Logger.Info("a backup was sent", "position", backup.Position, "by", c.Name)
	}
	return err
}
