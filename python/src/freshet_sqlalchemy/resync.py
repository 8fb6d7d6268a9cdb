"""Sends a table's existing rows, beside live writes."""

from collections.abc import Iterator

from sqlalchemy import Connection, and_, or_, select

from .journal import difference
from .outbox import Outbox
from .table import Values, Watched, is_mysql

_BATCH = 500


def send_rows(connection: Connection, outbox: Outbox, table: Watched) -> None:
    """A row is locked while it goes to the outbox, which orders it among its live changes.

    This never waits for one row while it holds another, so it cannot make an application's transaction deadlock.
    """
    for keys in _pages(connection, table):
        sent = _send(connection, outbox, table, keys, skip_locked=True)
        for key in keys:
            if key not in sent:
                _send(connection, outbox, table, [key], skip_locked=False)


def _send(connection: Connection, outbox: Outbox, table: Watched, keys: list[Values], skip_locked: bool) -> set[Values]:
    # SQLAlchemy 2.0 spells MySQL's shared lock in a way that cannot skip.
    query = table.select().with_for_update(read=not is_mysql(connection), skip_locked=skip_locked)
    with connection.begin():
        outbox.begin_writing(connection)
        rows = table.by_key(connection, keys, query)
        changes = (change for row in rows for change in difference(table, None, row.stored))
        outbox.write(connection, changes, {"resync": "true"})
    return {row.key for row in rows}


def _pages(connection: Connection, table: Watched) -> Iterator[list[Values]]:
    columns = [table.columns[name] for name in table.key]
    first = query = select(*columns).order_by(*columns).limit(_BATCH)
    while True:
        with connection.begin():
            keys = [tuple(row) for row in connection.execute(query)]
        yield keys
        if len(keys) < _BATCH:
            return
        equal = [column == value for column, value in zip(columns, keys[-1], strict=True)]
        later = [and_(*equal[:i], column > keys[-1][i]) for i, column in enumerate(columns)]
        query = first.where(columns[0] >= keys[-1][0], or_(*later))
