package sqldb

import (
	"context"
	"encoding/hex"
	"strings"
	"unicode/utf8"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/storage"
)

// With default_query_exec_mode=exec or simple_protocol in a PostgreSQL URL, the first
// release stored the text columns of a row as a bytea is printed: \x and hex digits.
// Such a row is told from a real key of that form by its value or its content type,
// one of which is spelled so too.
const hexPrefix = `\x`

// hexRowsAtOnce is small because a value may have megabytes.
const hexRowsAtOnce = 16

// repairHexRows moves such rows to their real keys, where the newer version wins.
// In a table that has none it is one look at the primary key.
func (s *store) repairHexRows(ctx context.Context) error {
	for keys := keyRange(hexPrefix, `\y`); !keys.empty(); {
		err := s.db.transact(ctx, replayable, func(tx *transaction) (err error) {
			keys, err = s.repairSomeHexRows(tx, keys)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// repairSomeHexRows repairs the first rows of a span, and returns the rest of it.
func (s *store) repairSomeHexRows(tx *transaction, keys span) (rest span, err error) {
	var stored []string
	var changes []*change.Change
	rest = keyRange(keys.to, keys.to)
	page := compose(`SELECT "key", op, version, expires, NULL::text, value, bytes, content_type FROM ? WHERE ? ORDER BY 1 LIMIT ?`,
		s.rows.name, keys.condition(keyColumn), hexRowsAtOnce)
	err = tx.run(page.rows(func(row scanner) error {
		var c change.Change
		var contentType *string
		if err := scanChange(row, &c, &contentType); err != nil {
			return err
		}
		rest = keys.beyond(c.Key, false)
		if key := c.Key; decodeHexRow(&c, contentType) {
			stored, changes = append(stored, key), append(changes, &c)
		}
		return nil
	}))
	if err != nil {
		return keys, err
	}
	s.drop(tx, stored)
	return rest, s.upsertAll(tx, storage.Newest(changes))
}

// decodeHexRow reports whether c was stored in hex, and if so makes it the change that was meant.
func decodeHexRow(c *change.Change, contentType *string) (wasHex bool) {
	wasHex = true
	decode := func(text string) string {
		digits, prefixed := strings.CutPrefix(text, hexPrefix)
		decoded, err := hex.DecodeString(digits)
		wasHex = wasHex && prefixed && err == nil && utf8.Valid(decoded)
		return string(decoded)
	}
	c.Key = decode(c.Key)
	if c.JSON {
		c.Value = []byte(decode(string(c.Value)))
	}
	if contentType != nil {
		var err error
		c.ContentType, err = unescapeText(decode(*contentType))
		wasHex = wasHex && err == nil
	}
	return wasHex && c.Key != "" && !strings.Contains(c.Key, "\x00")
}
