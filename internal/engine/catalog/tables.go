package catalog

// These are the names of all tables, listed in one place so that no two packages choose the same one. The package
// that uses a table declares the type of its records.
//
// The strings are stored in the keys of the records, so they must not change, even where the code uses another word.

// Tables of the engine.
const (
	CommitIDs       = "ids"             // recent commit ids, which make a repeated commit idempotent
	Expiries        = "expiries"        // keys that are due to expire
	MergedVersions  = "merged-versions" // versions of changes that came from other hubs
	Progresses      = "progresses"      // how far each wildcard put or delete has come
	RangeTombstones = "erasures"        // wildcard deletes that still apply to late writes
	Slots           = "slots"           // the last commit in each of an outbox's slots
	Wildcards       = "wildcards"       // wildcard puts and deletes that are not finished

	FilteredWildcards = "filtered-wildcards" // the same, for those that have a filter
)

// Tables of the storages.
const (
	Claims   = "claims"   // this hub's claim to own each storage
	Durables = "durables" // a durable checkpoint of each storage
	Layout   = "layout"   // which storage has which keys

	Histories       = "histories"        // the storages that have a history
	HistoryErasures = "history-erasures" // the erased versions of keys
	HistoryRewrites = "history-rewrites" // the last conversion of old versions to a new schema
)

// Tables of streams and uploads.
const (
	Cursors        = "cursors"             // how far each resumable upload has come
	EarlierInputs  = "stream-histories"    // how the earlier inputs of each stream were read
	KeyOrder       = "key-order"           // the order of the messages that wrote each key
	Rejected       = "rejected"            // the rejected records of streams
	RejectedInputs = "rejected-headings"   // what the rejected records of one input share
	Replacements   = "stream-replacements" // the version of each stream's latest replacing upload
	SchemaEpochs   = "shapes"              // the oldest schema epoch that each stream accepts
	Streams        = "streams"             // the definitions of streams

	BatchIntents     = "batch-intents"           // transformed batches that some of their partitions may still lack
	LastIntents      = "batch-intents-last"      // the id of each input's latest such batch
	DeliveredIntents = "batch-intents-delivered" // the id of the last one that the partition has logged
)

// Tables of sources and links.
const (
	Contents         = "contents"        // the files that sources have read, by fingerprint
	Linked           = "linked"          // the log id under which this hub was linked, to detect a restore
	Links            = "links"           // the checkpoint of each link
	Messages         = "messages"        // the ids of recent messages
	Objects          = "objects"         // the files that sources have read, by name
	RemovedSources   = "removed-sources" // the sources that were removed while the configuration declared them
	Retentions       = "retentions"      // what makes a database keep its log for a source
	Reports          = "reports"         // why a source or a link left something out
	SourceFeeders    = "source-feeders"  // which source feeds a stream from a folder
	SourcePartitions = "lanes"           // the last message of each source partition
)

// Tables of the sources that read a database's log.
const (
	CaptureCheckpoints = "capture-checkpoints" // the position in each database's log
	CapturedTables     = "capture-tables"      // the definition and the backfill of each table
	IncompleteRows     = "capture-incomplete"  // rows that have to be read again
	SkippedRows        = "capture-oversized"   // rows that are too large, or on which a transform fails
)

// Tables of sinks.
const (
	Destinations    = "destinations"  // values that are addressed to some sinks only
	SinkCheckpoints = "sink-places"   // the checkpoint of each sink
	SinkExceptions  = "sink-withheld" // late puts that a sink with "from: now" got despite their old version
	SinkMatches     = "sink-matches"  // the keys that the target of a sink with a filter has
	SinkRejected    = "sink-rejected" // the rejected records of sinks
	Sinks           = "sinks"         // the definitions of sinks
)

// Tables of views.
const (
	ViewInputs  = "view-inputs"  // the checkpoint of each view
	ViewOutputs = "view-outputs" // the build of each view, and the deltas that it has
	ViewStates  = "view-states"  // what the rows have contributed to views, and their groups, in binary
	ViewClaims  = "view-claims"  // the keys of the view that is being defined
	Views       = "views"        // the definitions of views
)

// Tables of the hub as a whole.
const (
	Cluster      = "cluster"       // the cluster's identity, and the owner of the partition
	Copies       = "copies"        // how far each copy of a Dapr state store has come
	Owner        = "owner"         // the hub's identity as the owner of outside resources
	Tokens       = "tokens"        // access tokens
	TokenChanges = "token-changes" // the journal through which nodes learn of changes to tokens
)

// Expiring lists the tables that have records from Table.PutUntil. The engine removes their expired records.
var Expiring = []Table[any]{
	CommitIDs, Cursors, Messages, Reports, Progresses, RangeTombstones, KeyOrder, MergedVersions,
	BatchIntents, LastIntents, DeliveredIntents,
}
