package capture

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"sync"
)

// answer is what the application's statement gave. The plugin reads it to its end, to
// take its own columns off and to free the connection, and then plays it back to GORM.
// It is a sql.Result and a driver.Rows.
type answer struct {
	names []string
	types []*sql.ColumnType
	rows  [][]any

	affected, lastID int64
	noID             error
}

func (a *answer) RowsAffected() (int64, error) { return a.affected, nil }
func (a *answer) LastInsertId() (int64, error) { return a.lastID, a.noID }

func (a *answer) Columns() []string                       { return a.names }
func (a *answer) ColumnTypeScanType(i int) reflect.Type   { return a.types[i].ScanType() }
func (a *answer) ColumnTypeDatabaseTypeName(i int) string { return a.types[i].DatabaseTypeName() }
func (a *answer) Close() error                            { return nil }

func (a *answer) Next(dest []driver.Value) error {
	if len(a.rows) == 0 {
		return io.EOF
	}
	for i, value := range a.rows[0] {
		dest[i] = value
	}
	a.rows = a.rows[1:]
	return nil
}

// playback answers a query with its arguments: an answer and an error. Only a driver can make a *sql.Rows.
var playback = sync.OnceValue(func() *sql.DB { return sql.OpenDB(player{}) })

type player struct{}

func (p player) Connect(context.Context) (driver.Conn, error) { return p, nil }
func (p player) Open(string) (driver.Conn, error)             { return p, nil }
func (p player) Driver() driver.Driver                        { return p }
func (player) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (player) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (player) Close() error                                   { return nil }
func (player) CheckNamedValue(*driver.NamedValue) error       { return nil }

func (player) QueryContext(_ context.Context, _ string, args []driver.NamedValue) (driver.Rows, error) {
	if err, failed := args[1].Value.(error); failed {
		return nil, err
	}
	return args[0].Value.(*answer), nil
}
