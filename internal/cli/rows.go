package cli

import (
	"fmt"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/internal/record/export"
	"github.com/freshet-hub/freshet/internal/record/rawjson"
	"github.com/freshet-hub/freshet/wire"
)

func valueText(p *wire.Payload) string {
	value := p.Bytes()
	if !utf8.Valid(value) {
		return fmt.Sprintf("(%s of %s)", count(len(value), "byte"), p.ContentType)
	}
	if p.Value == nil {
		return string(value)
	}
	return string(p.Value)
}

func cellText(value []byte) string {
	switch rawjson.KindOf(value) {
	case rawjson.Null:
		return ""
	case rawjson.String:
		return string(rawjson.Unquote(value))
	default:
		return string(value)
	}
}

// writeTables prints a separate table for each thousand rows, so that the first rows appear without waiting for the
// last. Groups have no column of keys.
func (s *session) writeTables(rows iter.Seq2[wire.Row, error]) error {
	var header export.Header
	var keyColumn []string
	var table [][]string
	flush := func() {
		s.table(slices.Concat(keyColumn, header.Names), table, 40)
		table = nil
		header = export.Header{}
	}
	defer flush()
	for row, err := range rows {
		if err != nil {
			return err
		}
		var texts []string
		if row.Key != "" {
			keyColumn = []string{"key"}
			texts = append(texts, row.Key)
		}
		value := row.Base64
		if row.Value != nil {
			value = row.Value
		}
		for _, cell := range header.Cells(export.AppendObject(nil, value, row.Value != nil)) {
			texts = append(texts, cellText(cell))
		}
		table = append(table, texts)
		if len(table) == 1000 {
			flush()
		}
	}
	return nil
}
