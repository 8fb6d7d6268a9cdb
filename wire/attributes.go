package wire

// Attributes of a commit that sinks act on.
const (
	// AttributeTo lists, with commas between them, the only sinks that take the commit.
	AttributeTo = "to"
	// AttributeRequest is the id of the request that the commit was part of.
	AttributeRequest = "request"
	// AttributeRequestEnd is "true" on a request's last commit, which may have no changes.
	AttributeRequestEnd = "request_end"
	// AttributePart is like "2/3" on the commits of a transaction that was too large for one.
	// Their AttributeTransaction is then the same.
	AttributePart        = "part"
	AttributeTransaction = "transaction"
	// AttributeTable is followed by a table's name. Its value is an expression of that table's keys.
	AttributeTable = "table:"
)

// Attributes that start with "@" are set by the hub alone.
const (
	// AttributeRewrite is "true" on a commit that only brings records to their stream's new schema.
	AttributeRewrite = "@rewrite"
	// AttributeVia lists, with commas between them, the hubs from which links brought the commit.
	AttributeVia = "@via"
)

// SharedID starts a commit id that is the same commit whichever token sends it. Any
// other id is the token's own. A shared id has to be one that nobody can guess.
const SharedID = "@"

// Commits is the body of POST /v1/commits: commits without conditions, to be logged
// in order. Together they are held to the limits of one.
type Commits struct {
	Commits []Commit `json:"commits"`
}

// Logged is the answer to Commits. It does not wait for the storages.
type Logged struct {
	// Count is how many of the commits, from the first, are in the log.
	Count int `json:"count"`
	// Refused is why the next can never be logged as it is, if Count is not all.
	Refused *Problem `json:"refused,omitzero"`
	// Hub is the id of the hub that answers. A relay compares it with the owner of its outbox.
	Hub string `json:"hub,omitzero"`
}
