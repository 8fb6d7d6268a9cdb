package wire

// AttributeSlot is set by an outbox's relay on the commits of POST /v1/commits. It names a
// place where the hub remembers the commit's id, past the usual 24 hours, until another
// commit names the same place. It is not logged.
const AttributeSlot = "freshet-slot"
