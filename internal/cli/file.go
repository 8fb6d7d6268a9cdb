package cli

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/freshet-hub/freshet/internal/format"
)

type fileFlags struct {
	Format  string         `help:"csv, tsv, json, jsonl, protobuf or protobuf-delimited, if the file's name does not tell." placeholder:"FORMAT"`
	Reading readingOptions `embed:"" group:"Reading options"`
}

// file is an input that can be read more than once.
type file struct {
	// name is for messages, and stem is that without its folder and extensions.
	name, stem            string
	contentType, encoding string
	data                  *os.File
	size                  int64
	// cursor is the same as long as the file is.
	cursor string
	close  func()
}

func (s *session) openFiles(paths []string, formatName string) (files []*file, closeAll func(), err error) {
	closeAll = func() {
		for _, f := range files {
			f.close()
		}
	}
	for _, path := range paths {
		f, err := s.openFile(path, formatName)
		if err != nil {
			closeAll()
			return nil, nil, err
		}
		if files = append(files, f); slices.IndexFunc(files, func(other *file) bool { return other.cursor == f.cursor }) < len(files)-1 {
			closeAll()
			return nil, nil, fmt.Errorf("%s is named twice", path)
		}
	}
	return files, closeAll, nil
}

func (s *session) openFile(path, formatName string) (f *file, err error) {
	name := format.ParseName(filepath.Base(path))
	f = &file{name: path, stem: name.Stem, encoding: name.Encoding}
	if path == "-" {
		f.name, f.stem = "stdin", "stdin"
		err = f.spool(s.in)
	} else {
		err = f.open(path)
	}
	if err != nil {
		return nil, err
	}
	if f.contentType = format.Named(cmp.Or(formatName, name.Format)); f.contentType != "" {
		return f, nil
	}
	if f.close(); formatName == "" && name.Spreadsheet {
		return nil, fmt.Errorf("%s is a spreadsheet; save the sheet as CSV, and load that", path)
	}
	return nil, fmt.Errorf("%s: say what it holds with --format %s", f.name, format.Names)
}

func (f *file) open(path string) error {
	data, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := data.Stat()
	if err != nil || !info.Mode().IsRegular() {
		defer data.Close()
		return cmp.Or(err, f.spool(data))
	}
	absolute, _ := filepath.Abs(path)
	f.data, f.size, f.close = data, info.Size(), func() { data.Close() }
	f.cursor = fmt.Sprintf("load-%.16x", sha256.Sum256(fmt.Append(nil, absolute, f.size, info.ModTime().UnixNano())))
	return nil
}

// spool keeps what a pipe gives.
func (f *file) spool(pipe io.Reader) (err error) {
	if f.data, f.close, err = tempFile(); err != nil {
		return err
	}
	sum := sha256.New()
	if f.size, err = io.Copy(io.MultiWriter(f.data, sum), pipe); err != nil {
		f.close()
	}
	f.cursor = fmt.Sprintf("load-%.16x", sum.Sum(nil))
	return err
}

// streamName returns a name for a stream, made from the file's.
func (f *file) streamName() string {
	words := strings.FieldsFunc(strings.ToLower(f.stem), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsMark(r) && r != '-'
	})
	name := []rune(strings.Trim(strings.Join(words, "_"), "-_"))
	return cmp.Or(string(name[:min(len(name), 64)]), "data")
}

// label is the name as the hub keeps it with rejected records.
func (f *file) label() string {
	name := []rune(printable(filepath.Base(f.name)))
	return string(name[max(0, len(name)-60):])
}
