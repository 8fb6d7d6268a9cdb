package ingest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/freshet-hub/freshet/internal/format"
	"github.com/freshet-hub/freshet/internal/source"
)

// headBytes is how much of an object is looked at to tell whether it may be a known one.
const headBytes = 4 << 10

// content is one pass over an object's bytes, unpacked.
type content struct {
	fetched fetch
	plain   *bufio.Reader
	closers []io.Closer
	// head is its first headBytes, or all of it.
	head []byte
	// size and sum are of what has been read.
	size int64
	sum  *xxhash.Digest
}

// fetch tells a failure of the way to an object from a fault in it.
type fetch struct {
	io.Reader
	err error
}

func (f *fetch) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	if err != io.EOF {
		f.err = cmp.Or(f.err, err)
	}
	return n, err
}

// openContent returns as a fault what is wrong with the object, and as an error what may pass.
func openContent(ctx context.Context, object source.Object, encoding string) (c *content, fault, err error) {
	body, err := object.Open(ctx)
	if err != nil {
		return nil, nil, err
	}
	c = &content{fetched: fetch{Reader: body}, closers: []io.Closer{body}, sum: xxhash.New()}
	plain, fault := format.Decompress(&c.fetched, encoding)
	if fault == nil {
		c.plain, c.closers = bufio.NewReaderSize(plain, headBytes), append(c.closers, plain)
		head, _ := c.plain.Peek(headBytes) // a fault comes again when it is read
		c.head = bytes.Clone(head)
	}
	if fault != nil || c.fetched.err != nil {
		c.close()
		return nil, fault, c.fetched.err
	}
	return c, nil, nil
}

func (c *content) Read(p []byte) (int, error) {
	n, err := c.plain.Read(p)
	c.size += int64(n)
	_, _ = c.sum.Write(p[:n]) // it never fails
	return n, err
}

func (c *content) close() {
	for _, closer := range slices.Backward(c.closers) {
		closer.Close()
	}
}

// A print names some bytes. It is their family, their size and their hash. All that
// are shorter than headBytes are of one family, and the others of that of their head.
// So a family's prints sort by size, and an object whose family is unknown is new.
const shortFamily = "-"

func printOf(family string, size int64, sum uint64) string {
	return fmt.Sprintf("%s/%016x%016x", family, size, sum)
}

func shortPrint(text []byte) string {
	return printOf(shortFamily, int64(len(text)), xxhash.Sum64(text))
}

func (c *content) family() string {
	if len(c.head) < headBytes {
		return shortFamily
	}
	return fmt.Sprintf("%016x", xxhash.Sum64(c.head))
}

// print returns that of what has been read, which must be at least the head.
func (c *content) print() string { return printOf(c.family(), c.size, c.sum.Sum64()) }

// finish reads the rest, and returns the print of the whole, or "" if that cannot be unpacked.
func (c *content) finish() (string, error) {
	if _, fault := io.Copy(io.Discard, c); fault != nil {
		return "", c.fetched.err
	}
	return c.print(), nil
}
