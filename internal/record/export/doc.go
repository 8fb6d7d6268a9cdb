// Package export writes the whole answer of a query as CSV, JSON lines or Parquet.
//
// The work has two halves, between which the rows are sorted and may travel from node to node. An Encoder (encoder.go)
// turns each row into a record, on whichever goroutine has scanned the row. A Writer (writer.go) takes the records in
// order, and writes the file. Both follow one Table (table.go), which has what is known of the answer beforehand.
//
// A record is a finished line if the format needs no header, or if the Table has all columns. Lines of CSV are then
// made straight from a scan's columns (csv_columns.go), which is the fast way. Otherwise even the last row may add a
// column or change a column's type, so a record is a key and a JSON object. The Writer then keeps all records in a
// temporary file while it learns the columns (header.go, and parquet.go for their types), and writes them afterwards.
// csv.go spells the cells of CSV.
package export
