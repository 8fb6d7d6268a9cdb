// Package spill lets a query work on more data than fits its memory, by keeping the excess in temporary files.
//
// A Space (space.go) is the folder of those files, with one limit for the whole hub. A Sorter (sorter.go) is an
// external merge sort on top of it. Each of its workers collects records (record.go) in a buffer (buffer.go), and
// writes the buffer to a file as a sorted run (run.go) when it is full. An Iterator (merge.go) then merges the runs. A
// Spool (spool.go) keeps records without sorting them.
//
// The files never outlive their process, so they have no stored format and are never synced.
package spill
