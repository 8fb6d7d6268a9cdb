// Package spill lets a query work on more data than fits its memory, by keeping the excess in temporary files.
//
// A Space (space.go) is the folder of those files, with one limit for the whole hub. A Sorter (sorter.go) is an
// external merge sort on top of it. Each of its workers collects records (record.go) in a buffer (buffer.go), and
// when that is full sorts it (sort.go, prefix.go) and writes it to a file as a run (run.go). An Iterator (merge.go)
// then merges the runs. A Spool (spool.go) keeps records without sorting them.
//
// The files never outlive their process, so they have no stored format and are never synced.
package spill
