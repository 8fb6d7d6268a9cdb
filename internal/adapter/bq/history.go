package bq

// A history is appended to one created stream, each request at the offset where the last
// ended. The ledger has a note of each request before it is sent. If a request's fate is
// unknown, finalizing the stream both tells its length and keeps a late copy out, and
// only then does the sink need another stream.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	api "google.golang.org/api/bigquery/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/freshet-hub/freshet/internal/column"
)

func (w *writer) appendOnce(ctx context.Context, r *request) error {
	send := func() error {
		next := note{Stream: w.noted.Stream, End: w.noted.End + int64(len(r.rows)), Last: r.changes[len(r.changes)-1].Version}
		return w.once(ctx, r.through, next, func() error { return w.append(ctx, next.Stream, wrapperspb.Int64(w.noted.End), r.rows) })
	}
	if w.noted.Stream != "" {
		if err := send(); !spent(err) {
			return err
		}
	}
	call, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	stream, err := w.write.CreateWriteStream(call, &storagepb.CreateWriteStreamRequest{
		Parent: w.table.path(), WriteStream: &storagepb.WriteStream{Type: storagepb.WriteStream_COMMITTED},
	})
	if err != nil {
		return fmt.Errorf("creating a write stream: %w", err)
	}
	if err := w.remember(ctx, r.before, note{Stream: stream.Name}); err != nil {
		return err
	}
	return send()
}

// spent reports whether a request was refused because its stream is of no more use: it
// was finalized, it expired, or a copy of this hub has moved it on.
func spent(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		return false
	}
	answer := status.Convert(r.error)
	for _, detail := range answer.Details() {
		if e, ok := detail.(*storagepb.StorageError); ok && (e.Code == storagepb.StorageError_STREAM_FINALIZED || e.Code == storagepb.StorageError_INVALID_STREAM_STATE) {
			return true
		}
	}
	return slices.Contains([]codes.Code{codes.NotFound, codes.AlreadyExists, codes.OutOfRange}, answer.Code()) ||
		strings.Contains(answer.Message(), "finalized")
}

// Landed implements sink.Resolver.
func (t *target) Landed(ctx context.Context, text string) (bool, error) {
	n, err := readNote(text)
	if err != nil || n.End == 0 {
		return err == nil, err
	}
	s, err := t.dial(ctx)
	if err != nil {
		return false, err
	}
	defer s.write.Close()
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	final, err := s.write.FinalizeWriteStream(ctx, &storagepb.FinalizeWriteStreamRequest{Name: n.Stream})
	if status.Code(err) == codes.NotFound {
		return t.hasRow(ctx, s, n)
	}
	return final.GetRowCount() >= n.End, err
}

// hasRow looks in the table for a step's last row, since BigQuery forgets a stream that
// was idle for some days. It reads one column of one partition.
func (t *target) hasRow(ctx context.Context, s *service, n note) (bool, error) {
	_, name, _ := strings.Cut(n.Stream[:max(0, strings.LastIndex(n.Stream, "/streams/"))], "/tables/")
	parameter := func(kind, value string) *api.QueryParameter {
		return &api.QueryParameter{ParameterType: &api.QueryParameterType{Type: kind}, ParameterValue: &api.QueryParameterValue{Value: value}}
	}
	answer, err := s.api.Jobs.Query(t.project, &api.QueryRequest{
		Query:        fmt.Sprintf("SELECT 1 FROM `%s.%s.%s` WHERE %s = TIMESTAMP_MICROS(?) AND %s = ? LIMIT 1", t.project, t.dataset, name, column.Arrival, column.Version),
		UseLegacySql: new(false), UseQueryCache: new(false), ParameterMode: "POSITIONAL",
		QueryParameters: []*api.QueryParameter{parameter("INT64", strconv.FormatInt(n.Last.Wall().UnixMicro(), 10)), parameter("STRING", n.Last.String())},
	}).Context(ctx).Do()
	switch {
	case notFound(err):
		return false, nil
	case err == nil && !answer.JobComplete:
		err = errSilent
	}
	if err != nil {
		return false, fmt.Errorf("its write stream has expired, so a query must tell, which needs the right bigquery.jobs.create: %w", err)
	}
	return len(answer.Rows) > 0, nil
}
