// Package columns is the column cache. It keeps the fields that queries scan as typed columns above the drivers, so
// that a scan of any database runs at the speed of a loop over arrays.
//
// A table has the rows of one storage within one key expression. The first query builds it in one pass over the
// storage, and it then catches up from the log. It is not one of the followers that hold the log back, and no write
// waits for it. These invariants make its answers exact:
//
//   - A table applies the log by the rule of the storages: the newest version of a key wins. It therefore keeps
//     tombstones too. Because of that rule, a build needs no snapshot of the database. It reads rows of different
//     moments, and then replays the log from before the first of them until after the last.
//   - A snapshot is published only between two commits, and never changes. Scans need no lock.
//   - Whatever changes a storage without passing through the log changes the storage's epoch, and a table serves only
//     the epoch in which it was built. Each scan first has the storage verify its database's checkpoint.
//   - Nothing outlives the process, so a crash cannot leave a wrong table.
//
// A table is never repaired. It is built afresh when a query needs another field, when it has many replaced rows, and
// when that is cheaper than the log that it has yet to read. So there is one way in which rows enter a table, and one
// in which deleted values leave it.
//
// Eviction orders uses by the pool's time, which is a counter that each scan raises by one.
//
// cache.go has what the whole hub shares, and tables.go chooses the table for a scan. source.go, scan.go and
// cursor.go run the scan. builds.go admits a build, in which build.go and pipeline.go fill a table (table.go). apply.go
// and follow.go keep the table current, and retire.go ends it. Rows are gathered in a draft (draft.go), which becomes a
// segment (segment.go) of vectors (encode.go, spelling.go, vector.go, ints.go). Their arrays are blobs (blob.go), which
// the pool (pool.go) evicts to a file (file.go). bloom.go lets a scan skip segments.
package columns
