package rest

import (
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/freshet-hub/freshet/internal/record/export"
	"github.com/freshet-hub/freshet/query"
	"github.com/freshet-hub/freshet/wire"
)

// pageFormat is the format of one page as a JSON object, which is the default.
const pageFormat export.Format = "json"

// mediaTypes has the media type of each format of a query's answer.
var mediaTypes = map[export.Format]string{
	pageFormat:       wire.JSON,
	export.CSV:       wire.CSV,
	export.JSONLines: wire.JSONLines,
	export.Parquet:   wire.Parquet,
}

// answerFormat returns the format that the parameter "format" names or, if that is empty, that Accept prefers.
func (c *call) answerFormat(named string) (export.Format, error) {
	if named != "" {
		if mediaTypes[export.Format(named)] == "" {
			return "", wire.Errorf(wire.Invalid, "parameter format: %.40q is not json, csv, jsonl or parquet", named)
		}
		return export.Format(named), nil
	}
	best := pageFormat
	bestQuality := 0.0
	for item := range strings.SplitSeq(strings.Join(c.R.Header["Accept"], ","), ",") {
		mediaType, params, _ := mime.ParseMediaType(item)
		quality, err := strconv.ParseFloat(params["q"], 64)
		if err != nil {
			quality = 1
		}
		for format, known := range mediaTypes {
			if mediaType == known && quality > bestQuality {
				best = format
				bestQuality = quality
			}
		}
	}
	return best, nil
}

// export sends the whole answer of a query. The reply has no length and offers no ranges, so that a reader such as
// DuckDB fetches it once, and does not piece a file together from several runs of the query.
func (c *call) export(q *query.Query, format export.Format) error {
	prepared, err := c.hub.PrepareExport(c.caller, q, format)
	if err != nil {
		return err
	}
	body := &download{call: c, contentType: mediaTypes[format], fileName: "query." + string(format)}
	if format == export.CSV {
		body.contentType += "; charset=utf-8"
	}
	if c.R.Method != http.MethodHead {
		c.CancelOnEviction()
		err = prepared.Run(c.Ctx, c.LeaseFrom(c.hub.Memory.Reads), body)
	}
	if err != nil {
		return body.cutOff("an export", err)
	}
	body.begin()
	return c.Flush()
}
