package spill

import "context"

// Spool keeps records in the order in which they are added, for a caller that has to see them all before it uses the
// first. It touches the disk only once they pass one block. A Spool is not safe for concurrent use.
type Spool struct {
	space *Space
	// block has the records that are not in the file, which is nil until there are any.
	block   []byte
	file    *File
	largest int
}

// NewSpool returns an empty Spool, which the caller must Close.
func (s *Space) NewSpool() *Spool { return &Spool{space: s} }

// Add copies a record to the end of the spool.
func (s *Spool) Add(key, value []byte) error {
	s.largest = max(s.largest, recordSize(key, value))
	s.block = AppendRecord(s.block, key, value)
	if len(s.block) < blockBytes {
		return nil
	}
	return s.flush()
}

func (s *Spool) flush() (err error) {
	if s.file == nil {
		if s.file, err = s.space.Create(); err != nil {
			return err
		}
	}
	err = s.file.Append(s.block)
	s.block = s.block[:0]
	return err
}

// Bytes returns about how much memory the spool holds.
func (s *Spool) Bytes() int { return cap(s.block) }

// Records returns an Iterator over the records, which is valid until Close. No record may be added afterwards.
func (s *Spool) Records(ctx context.Context) (*Iterator, error) {
	if s.file == nil {
		return Merge(ctx, &runReader{unread: s.block}), nil
	}
	if err := s.flush(); err != nil {
		return nil, err
	}
	whole := run{file: s.file, end: s.file.size, largest: s.largest}
	return Merge(ctx, &runReader{rest: whole, block: s.block[:cap(s.block)]}), nil
}

// Close removes the spool's file.
func (s *Spool) Close() error {
	if s.file == nil {
		return nil
	}
	file := s.file
	s.file = nil
	return file.Remove()
}
