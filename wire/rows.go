package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/record/rawjson"
)

// ReadRows yields the rows of an answer in the format JSONLines. An error is the last thing yielded.
func ReadRows(r io.Reader) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		lines := bufio.NewReaderSize(r, 64<<10)
		for {
			line, err := lines.ReadBytes('\n')
			if errors.Is(err, io.EOF) && len(line) == 0 {
				return
			}
			var row Row
			if errors.Is(err, io.EOF) {
				err = fmt.Errorf("the answer ends within a row: %w", io.ErrUnexpectedEOF)
			}
			if err == nil {
				err = json.Unmarshal(line, &row, rawjson.Lenient)
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}
