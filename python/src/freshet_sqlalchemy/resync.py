"""Sends a table's existing rows, and removes the keys of those that are gone, beside live writes."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sqlalchemy import Connection, Select, and_, or_, select
from sqlalchemy.util import await_only

from .errors import CaptureError
from .hub import Hub, HubError
from .journal import difference
from .outbox import Outbox
from .table import Values, Watched, is_mysql

_BATCH = 500
_PATIENCE = 60
"""The seconds for which the relay may send nothing."""

_T = TypeVar("_T")


def send_rows(connection: Connection, outbox: Outbox, table: Watched) -> None:
    """A row is locked while it goes to the outbox, which orders it among its live changes.

    This never waits for one row while it holds another, so it cannot make an application's transaction deadlock.
    """
    for keys in _pages(connection, table, select(*(table.columns[name] for name in table.key))):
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


def _pages(connection: Connection, table: Watched, reading: Select[Any]) -> Iterator[list[Values]]:
    """Reads with no lock, and meets every row that is there throughout. `reading` starts with the primary key."""
    columns = [table.columns[name] for name in table.key]
    first = query = reading.order_by(*columns).limit(_BATCH)
    while True:
        with connection.begin():
            rows = [tuple(row) for row in connection.execute(query)]
        yield rows
        if len(rows) < _BATCH:
            return
        last = rows[-1][: len(columns)]
        equal = [column == value for column, value in zip(columns, last, strict=True)]
        later = [and_(*equal[:i], column > last[i]) for i, column in enumerate(columns)]
        query = first.where(columns[0] >= last[0], or_(*later))


def remove_gone(connection: Connection, outbox: Outbox, table: Watched, hub: Hub) -> None:
    """Deletes from the hub the table's keys that no row has.

    A row that is absent cannot be locked, so a delete in the outbox could overtake the row's creation. It goes straight
    to the hub, on the condition of a version that was read before a walk which did not meet the row. If the row is
    created after all, its put either comes first and fails the condition, or comes later and wins.
    """
    assert table.shape
    _await_relay(connection, outbox)
    present = set(map(hash, _keys(connection, table)))  # so that only the values of suspects are held
    suspects = {
        row["key"]: {"op": "delete", "key": row["key"], "if_version": row["version"]}
        | ({"before": row["value"]} if "value" in row else {})
        for row in _rows_of_hub(connection, hub, table.shape.expression)
        if hash(row["key"]) not in present
    }
    for key in _keys(connection, table) if suspects else ():
        suspects.pop(key, None)
    head = outbox.source | {"attributes": {"resync": "true", "table:" + table.table.name: table.shape.expression}}
    deletes = list(suspects.values())
    for start in range(0, len(deletes), _BATCH):
        _blocking(connection, _delete, hub, head, deletes[start : start + _BATCH])


def _await_relay(connection: Connection, outbox: Outbox) -> None:
    """Waits until the hub has all that is in the outbox now. That may hold keys whose rows are gone."""
    first, last = outbox.span(connection)
    deadline = time.monotonic() + _PATIENCE
    while 0 < first <= last:
        if time.monotonic() > deadline:
            raise CaptureError(
                f"the outbox was not relayed for {_PATIENCE} seconds; see freshet status, and resync again"
            )
        _blocking(connection, time.sleep, 0.02)
        if (now := outbox.span(connection)[0]) != first:
            first, deadline = now, time.monotonic() + _PATIENCE


def _keys(connection: Connection, table: Watched) -> Iterator[str]:
    """Walks the table, and gives the key of each row that does not count as deleted."""
    assert table.shape
    for page in _pages(connection, table, table.select()):
        images = (table.image(table.row(row).stored) for row in page)
        yield from map(table.shape.key, filter(table.shape.exists, images))


def _rows_of_hub(connection: Connection, hub: Hub, expression: str) -> Iterator[dict[str, Any]]:
    query = {"keys": expression, "after": _blocking(connection, hub.call, "/v1/status")["log"]["head"]}
    while True:
        page = _blocking(connection, hub.call, "/v1/query", query)
        yield from page.get("results", ())
        if "token" not in page:
            return
        query["page"] = {"token": page["token"]}


def _delete(hub: Hub, head: dict[str, Any], deletes: list[dict[str, Any]]) -> None:
    """Goes by halves if one of them fails its condition, or they are too large together."""
    try:
        hub.call("/v1/commit", head | {"changes": deletes})
    except HubError as error:
        if len(deletes) > 1 and error.problem in ("condition_failed", "too_large"):
            _delete(hub, head, deletes[: len(deletes) // 2])
            _delete(hub, head, deletes[len(deletes) // 2 :])
        elif error.problem != "condition_failed":
            raise


def _blocking(connection: Connection, function: Callable[..., _T], *arguments: object) -> _T:
    """Keeps a call that waits off the event loop of an async engine."""
    if connection.dialect.is_async:
        return await_only(asyncio.to_thread(function, *arguments))
    return function(*arguments)
