package packed

import (
	"encoding/binary"

	"github.com/freshet-hub/freshet/change"
)

// AppendField appends some bytes, after their length.
func AppendField(dst, field []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

// Fields reads what AppendField and binary.AppendVarint have written. After damaged bytes it gives zeros, so its
// caller has to check Err only once.
type Fields struct {
	Rest    []byte
	damaged bool
}

// More reports whether there are bytes left.
func (f *Fields) More() bool { return len(f.Rest) > 0 }

// Bytes returns the next field, which shares the memory of Rest.
func (f *Fields) Bytes() []byte {
	length, size := binary.Uvarint(f.Rest)
	if size <= 0 || length > uint64(len(f.Rest)-size) {
		*f = Fields{damaged: true}
		return nil
	}
	end := size + int(length)
	field := f.Rest[size:end:end]
	f.Rest = f.Rest[end:]
	return field
}

// Int returns the next number.
func (f *Fields) Int() int64 {
	n, size := binary.Varint(f.Rest)
	if size <= 0 {
		*f = Fields{damaged: true}
		return 0
	}
	f.Rest = f.Rest[size:]
	return n
}

// Err returns change.ErrCorrupt if a read has failed.
func (f *Fields) Err() error {
	if f.damaged {
		return change.ErrCorrupt
	}
	return nil
}
