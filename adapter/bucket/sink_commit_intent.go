package bucket

// A sink writes each change exactly once by publishing each file under a commit intent that has the file's
// name and size. After a crash or a lost answer, it looks for that file.
//
// In a bucket, an upload that was given up may still arrive later. So if the file is missing, the sink
// takes its name with a file that has no rows, and the late upload fails its precondition.
//
// In a folder, a job may take a published file away at once. So the file first gets a hidden name, and is
// published by a rename. If the hidden name is gone, the rename has happened.

import (
	"bytes"
	"context"
	"errors"
	"path"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/freshet-hub/freshet/internal/record/column"
)

const intentVersion = 1

// commitIntent describes a file that is about to be published. The JSON names are stored.
type commitIntent struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Size    int64  `json:"size"`
	// Time is the time in the file's name.
	Time time.Time `json:"time"`
	// Staged is the hidden name that the file has in a folder until it is published.
	Staged string `json:"staged,omitzero"`
}

func parseIntent(text string) (intent commitIntent, err error) {
	if json.Unmarshal([]byte(text), &intent) != nil || intent.Version != intentVersion {
		err = errors.New("the sink's record of its last file is damaged or of a newer release; " +
			"remove the sink and add it again")
	}
	return intent, err
}

// stagedName returns the hidden name of the sink's next file in a folder.
func (t *target) stagedName() string { return t.at.prefix + ownFolder + "staged/." + t.draftID }

// Committed implements sink.IntentResolver.
func (t *target) Committed(ctx context.Context, text string) (committed bool, err error) {
	intent, err := parseIntent(text)
	if err != nil {
		return false, err
	}
	err = t.at.with(ctx, func(files store) error {
		found, err := files.find(ctx, intent.Name)
		if err != nil {
			return err
		}
		if found != nil {
			committed = found.size == intent.Size // A file of another size is a fence.
			return nil
		}
		dir, isFolder := files.(folder)
		if !isFolder {
			// If the upload wins the race, this returns errTaken and the hub asks again.
			return t.fence(ctx, files.(remote), intent)
		}
		if intent.Staged != "" {
			committed, err = dir.wasUnstaged(intent.Staged)
		}
		return err
	})
	return committed, err
}

// fence takes the name of an upload that was given up, with a file that has no rows.
func (t *target) fence(ctx context.Context, bucket remote, intent commitIntent) error {
	format := path.Ext(intent.Name)[1:]
	var content []byte
	_, table, _ := t.layout(t.lastStream.Load()) // Traits has reported any error.
	if format == parquetFormat && table != nil {
		sets, err := t.readColumnSets(ctx, bucket)
		if err != nil {
			return err
		}
		nameColumns(table.Columns, unionOf(sets...), func(*column.Column) {})
		content, err = emptyParquet(table, intent.Size)
		if err != nil {
			return err
		}
	}
	return bucket.upload(ctx, bytes.NewReader(content), intent.Name, contentTypes[format])
}

// emptyParquet returns a file without rows whose size differs from a given one. It has the columns of
// the other files, because readers take the schema from any one file.
func emptyParquet(table *column.Table, otherSize int64) ([]byte, error) {
	var content bytes.Buffer
	encoder := newParquetEncoder(&content, table)
	encoder.file.SetMetadata("freshet",
		"an upload under this name was given up, and its rows are in later files")
	if err := encoder.finish(); err != nil || int64(content.Len()) != otherSize {
		return content.Bytes(), err
	}
	// The file is shorter without the remark.
	content.Reset()
	err := newParquetEncoder(&content, table).finish()
	return content.Bytes(), err
}
