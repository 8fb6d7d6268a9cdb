package format

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/freshet-hub/freshet/internal/record/schema"
	"github.com/freshet-hub/freshet/wire"
)

// decoderFor returns what converts a charset to UTF-8. For UTF-8 itself that is transform.Nop, so that invalid bytes
// are seen and rejected, not replaced.
func decoderFor(charset string) (transform.Transformer, error) {
	if charset == "" {
		return transform.Nop, nil
	}
	encoding, err := htmlindex.Get(charset)
	if err != nil {
		return nil, wire.Errorf(wire.UnsupportedFormat,
			"charset %.40q is unknown; write one such as windows-1252, shift_jis or gbk", charset)
	}
	if encoding == unicode.UTF8 {
		return transform.Nop, nil
	}
	if table, ok := encoding.(*charmap.Charmap); ok {
		return singleByteDecoder{table: table}, nil
	}
	return encoding.NewDecoder(), nil
}

// decodeText makes the buffer give UTF-8. A byte order mark wins over the charset option.
func (r *Reader) decodeText() {
	decoder, _ := decoderFor(r.Reading.Charset) // Open has checked the option
	r.decoded = decoder != transform.Nop
	if !r.decoded && r.buffer.endedCleanly() && r.buffer.peek(0) < utf8.RuneSelf {
		return // the text is in memory, is UTF-8 and has no byte order mark, so it needs no copy
	}
	r.buffer.transform(unicode.BOMOverride(decoder))
}

// checkText gives a record a fault if its bytes were not valid in the input's charset.
func (r *Reader) checkText(record *Record) {
	switch {
	case r.decoded && bytes.ContainsRune(record.Raw, utf8.RuneError):
		record.Cut = true // the decoder has replaced the original bytes
		record.NotText = true
		record.Fault = &schema.Error{Reason: "the text is not " + r.Reading.Charset +
			"; set charset (--charset) to the encoding that it was saved in"}
	case !utf8.Valid(record.Raw):
		record.NotText = true
		record.Fault = &schema.Error{Reason: "the text is not UTF-8; " +
			"name its encoding with charset (--charset), such as windows-1252, shift_jis or gbk"}
	}
}

// singleByteDecoder decodes a charset with one byte for each character, as the WHATWG Encoding Standard defines it.
// There, a byte from 0x80 to 0x9F that the charset leaves undefined is the control character of that number.
// The decoder of package charmap makes it U+FFFD instead.
type singleByteDecoder struct {
	transform.NopResetter
	table *charmap.Charmap
}

func (d singleByteDecoder) Transform(dst, src []byte, _ bool) (written, read int, err error) {
	for ; read < len(src); read++ {
		r := rune(src[read])
		if r >= utf8.RuneSelf {
			if decoded := d.table.DecodeByte(src[read]); decoded != utf8.RuneError || r > 0x9f {
				r = decoded
			}
		}
		if written+utf8.RuneLen(r) > len(dst) {
			return written, read, transform.ErrShortDst
		}
		written += utf8.EncodeRune(dst[written:], r)
	}
	return written, read, nil
}
