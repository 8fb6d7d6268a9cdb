package format

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// separatorNames has the values of the separator option, and separators has their bytes in the same order.
var separatorNames = []string{"comma", "semicolon", "tab", "bar"}

const separators = ",;\t|"

// openTable finds a table's header and separator, consumes the input up to the first row, and binds the columns to the
// fields of the plan, if there is one.
func (r *Reader) openTable(plan *schema.Plan) error {
	scanners := r.candidateScanners()
	r.skipToHeaderLine()
	r.csv = &csvReader{
		input:          &r.buffer,
		headerIsStated: r.Reading.HeaderLine > 0,
		scanner:        scanners[0],
		quoteInDoubt:   r.Reading.Quote == "",
		onTotals:       r.noteTotals,
	}
	r.records = r.csv
	if r.buffer.peek(0) == endOfInput {
		if r.Reading.HeaderLine > 1 {
			return unreadable(r.Reading.HeaderLine,
				"the input ends before this line, which header_line (--header-line) names")
		}
		return nil
	}
	header := r.findHeader(scanners, plan)
	r.csv.scanner = header.scanner
	r.csv.width = len(header.cells)
	r.Reading.Separator = separatorNames[strings.IndexByte(separators, header.scanner.separator)]
	if plan != nil && header.start > 0 {
		if err := refuseRecordsAbove(header, plan, r.Reading); err != nil {
			return err
		}
	}
	if r.Reading.NoHeader {
		header.cells = nil
	} else if err := r.consumeHeader(&header); err != nil {
		return err
	}
	if plan != nil {
		return r.bindColumns(header, plan)
	}
	// A row of units would make text of every inferred column, so it is rejected.
	r.csv.unitsNext = !r.Reading.NoHeader && startsWithUnits(header.scanner)
	return nil
}

// candidateScanners returns a scanner for each separator that the table may have, the likeliest first.
func (r *Reader) candidateScanners() (scanners []*csvScanner) {
	candidates := separators
	if r.format == wire.TSV {
		candidates = "\t,;|"
	}
	if declared := r.consumeSepLine(); declared != "" {
		candidates = declared
	}
	if at := slices.Index(separatorNames, r.Reading.Separator); at >= 0 {
		candidates = separators[at : at+1]
	}
	for i := range len(candidates) {
		scanners = append(scanners, newCSVScanner(&r.buffer, candidates[i], &r.Reading))
	}
	return scanners
}

// consumeSepLine reads a first line such as "sep=;", which declares the separator for Excel. It returns that, or "".
func (r *Reader) consumeSepLine() string {
	const prefix = "sep="
	stop := r.buffer.find(0, lineEnds, sampleBytes)
	line := bytes.Trim(r.buffer.data[:stop], `"`)
	if len(line) <= len(prefix) || !bytes.EqualFold(line[:len(prefix)], []byte(prefix)) {
		return ""
	}
	separator, rest := string(line[len(prefix):][:1]), line[len(prefix)+1:]
	if !strings.Contains(separators, separator) || len(bytes.Trim(rest, separators+`"`)) > 0 {
		return ""
	}
	r.buffer.consume(r.buffer.pastLineEnd(stop))
	return separator
}

// skipToHeaderLine consumes the lines before the one that header_line names, and then any empty lines.
func (r *Reader) skipToHeaderLine() {
	in := &r.buffer
	for in.line < r.Reading.HeaderLine && in.peek(0) != endOfInput {
		in.skipLine()
	}
	for in.peek(0) == '\n' || in.peek(0) == '\r' {
		in.skipLine()
	}
}

// findHeader returns the header. For a table that has none it returns the first row, which shows the separator.
func (r *Reader) findHeader(scanners []*csvScanner, plan *schema.Plan) sampleRow {
	lineIsStated := r.Reading.HeaderLine > 0
	switch {
	case plan == nil:
		return inferHeader(scanners, lineIsStated || r.Reading.NoHeader)
	case r.Reading.NoHeader:
		return firstRowOfWidth(scanners, len(plan.Fields))
	}
	return matchHeader(scanners, plan, lineIsStated)
}

// consumeHeader consumes the input up to the end of the header, and sets r.Header. It trims the header's cells.
func (r *Reader) consumeHeader(header *sampleRow) error {
	in, scanner := &r.buffer, header.scanner
	if above := strings.Trim(string(in.data[:header.start]), separators+" \r\n\""); above != "" {
		title, _, _ := strings.Cut(strings.ReplaceAll(above, "\r", "\n"), "\n")
		r.Notes = append(r.Notes, fmt.Sprintf(
			"the header is on line %d; the lines above it (%.60q) were passed over. "+
				"If that is wrong, pass --header-line",
			header.line, strings.TrimRight(title, separators+`"`)))
	}
	r.Header = Record{Line: header.line, Raw: bytes.Clone(in.data[header.start:header.stop])}
	if err := r.checkHeader(header); err != nil {
		return err
	}
	spacedSeparators := bytes.Count(r.Header.Raw, []byte{scanner.separator, ' '})
	scanner.spaced = len(header.cells) > 1 && spacedSeparators >= len(header.cells)-1
	r.csv.header = r.Header.Raw
	r.csv.names = namesOf(header.cells)
	in.consume(in.pastLineEnd(header.stop))
	if hasRowNames(scanner, header.cells, r.Reading.HeaderLine > 0) {
		// The header is kept as if it had an empty first name, so that a rejected row is read in the same way alone.
		header.cells = slices.Insert(header.cells, 0, "")
		r.Header.Raw = slices.Concat([]byte{scanner.separator}, r.Header.Raw)
		r.csv.width++
		r.Notes = append(r.Notes, "the header is one name shorter than the rows, "+
			"so their first cells are taken for row names, in "+schema.UnnamedColumn(0))
	}
	for i, name := range header.cells {
		header.cells[i] = strings.TrimSpace(name)
		r.Header.Cells = append(r.Header.Cells, schema.Cell{Text: []byte(header.cells[i])})
	}
	return nil
}

// checkHeader refuses a header that is not text, that cannot be split into cells, or that needs the quote option.
func (r *Reader) checkHeader(header *sampleRow) error {
	r.checkText(&r.Header)
	lacksSingleQuotes := func(name string) bool { return len(name) < 2 || name[0] != '\'' || name[len(name)-1] != '\'' }
	switch {
	case bytes.IndexByte(r.Header.Raw, 0) >= 0:
		return unreadable(header.line, "this is not text in UTF-8; "+
			"save it as CSV, or name its encoding with charset (--charset), such as utf-16le")
	case r.Header.Fault != nil:
		return unreadable(header.line, "%v", r.Header.Fault)
	case header.cells == nil && startsLikeJSON(r.Header.Raw):
		return unreadable(header.line, "this looks like JSON, not a table; name its format, as with --format json")
	case header.cells == nil:
		return unreadable(header.line,
			"the header cannot be read: it is past the limit of 256 KiB or 20,000 cells, or %v", errStrayQuote)
	case r.csv.quoteInDoubt && !header.has(lacksSingleQuotes):
		return unreadable(header.line, `the header is in single quotes; `+
			`set quote to "single" (--quote single), or to "double" to keep them as text`)
	}
	return nil
}

func startsLikeJSON(line []byte) bool {
	return bytes.HasPrefix(line, []byte("{")) || bytes.HasPrefix(line, []byte("[{"))
}

// hasRowNames reports whether each of the first rows starts with a name of its own that the header has no cell for, as
// R writes tables. It reads no further than the first row that does not.
func hasRowNames(scanner *csvScanner, header []string, lineIsStated bool) bool {
	names := map[string]bool{}
	quoted, lastColumnUsed := false, false
	// A comma in "Doe, Jo" or in 12,50 that lacks its quotes makes one more cell too.
	allSplitByCommas := scanner.separator == ','
	for row := range scanner.sample(0) {
		if row.filled == 0 && row.cells != nil {
			continue
		}
		if len(row.cells) != len(header)+1 || row.cells[0] == "" || names[row.cells[0]] {
			return false
		}
		names[row.cells[0]] = true
		quoted = scanner.spans[0].quoted
		last := row.cells[len(header)]
		lastColumnUsed = lastColumnUsed || strings.TrimSpace(last) != ""
		isRowNumber := row.cells[0] == strconv.Itoa(len(names)) && schema.Fold(header[0]) != "id"
		splitNumber := isDigits(row.cells[len(header)-1]) && isDigits(last) && len(last) <= 2 && !isRowNumber
		splitText := !scanner.spaced && row.has(startsWithSpace)
		allSplitByCommas = allSplitByCommas && !quoted && (splitNumber || splitText)
	}
	return lastColumnUsed && !allSplitByCommas && (len(names) > 1 || quoted && !lineIsStated)
}

// bindColumns sets r.table. A header with no cells stands for the plan's fields in their order.
func (r *Reader) bindColumns(header sampleRow, plan *schema.Plan) error {
	if !r.Reading.NoHeader && countFieldNames(plan, header) == 0 {
		return unreadable(header.line,
			"%.80q names no field of %s. If the table has no header, set no_header (--no-header)",
			r.Header.Raw, plan.Name)
	}
	table, fault := plan.Bind(header.cells, r.Reading.IgnoresUnknown())
	if fault != nil {
		return unreadable(header.line, "%v", fault)
	}
	table.Semicolons = header.scanner.separator == ';'
	table.Commas = header.scanner.separator == ','
	r.table = table
	return nil
}

// Rebind binds a table's columns to the fields of another plan, or by another rule for those that have no field.
// If it fails, the binding stays as it was. It does nothing for any other input.
func (r *Reader) Rebind(plan *schema.Plan, reading wire.Reading) error {
	if r.csv == nil || len(r.Header.Cells) == 0 && !r.Reading.NoHeader {
		return nil
	}
	header := sampleRow{line: r.Header.Line, scanner: r.csv.scanner}
	for _, cell := range r.Header.Cells {
		header.cells = append(header.cells, string(cell.Text))
	}
	r.Reading.IgnoreUnknown = reading.IgnoresUnknown()
	return r.bindColumns(header, plan)
}
