package link

import (
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/freshet-hub/freshet/change"
)

// maxUnpackedBytes bounds the commits of one answer. It is far above the limit of a user's commit, which does not hold
// for a view's: that has all the rows that one commit of its input has changed.
const maxUnpackedBytes = 2 << 30

var (
	// The options are fixed and valid.
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(pageBytes))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxUnpackedBytes))
		return decoder
	})
)

// pack returns commits as wire.LinkAnswer has them: each after its length, and all compressed together.
// It first asks reserve for the memory that this takes.
func pack(commits []change.Commit, reserve func(bytes int) error) ([]byte, error) {
	size := 0
	for i := range commits {
		size += commits[i].Size()
	}
	if err := reserve(4 * size); err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, nil
	}
	var plain, encoded []byte
	for i := range commits {
		encoded, _ = commits[i].AppendBinary(encoded[:0]) // Every commit can be encoded.
		plain = binary.AppendUvarint(plain, uint64(len(encoded)))
		plain = append(plain, encoded...)
	}
	return compressor().EncodeAll(plain, nil), nil
}

// unpack reverses pack.
func unpack(packed []byte) (commits []change.Commit, err error) {
	plain, err := decompressor().DecodeAll(packed, nil)
	if err != nil {
		return nil, err
	}
	for len(plain) > 0 {
		size, n := binary.Uvarint(plain)
		if n <= 0 || size > uint64(len(plain)-n) {
			return nil, change.ErrCorrupt
		}
		commit, err := change.DecodeCommit(plain[n:][:size])
		if err != nil {
			return nil, err
		}
		commits = append(commits, *commit)
		plain = plain[n:][size:]
	}
	return commits, nil
}
