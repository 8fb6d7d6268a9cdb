package hub

// Backups makes copies of the hub.
type Backups any
