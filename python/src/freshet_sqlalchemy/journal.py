"""What one transaction has touched."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, CursorResult, type_coerce
from sqlalchemy.exc import DBAPIError

from .errors import CaptureError
from .outbox import Change
from .table import Link, Row, Values, Watched, is_mysql

_MAX_KEY, _MAX_VALUE = 512, 4 << 20

Changed = frozenset[str] | None
"""The columns that a write sets, or None for a delete."""


@dataclass
class Pending:
    """A statement that is under way."""

    statement: Any
    finish: Callable[[CursorResult[Any], int], None] | None = None
    """Takes the result and the row count, once the statement has succeeded."""
    sets: list[dict[str, Any]] | None = None
    """Parameters to use in place of the application's."""
    rowcount: int = -1


class Journal:
    """Holds each row as it was when the transaction first locked it, or None if the transaction made it.

    The rows stay locked, so reading them once more at commit gives the net changes, whatever the statements between
    did. To lock a row that then does not change is harmless. To change one that is not here loses that change.
    """

    def __init__(self) -> None:
        self.before: dict[tuple[Watched, Values], Values | None] = {}
        self.pending: dict[int, Pending] = {}
        self.writing = False
        self.failure: str | None = None
        """Why the journal may lack a change. The transaction then must not commit."""
        self._savepoints: list[tuple[str, int, str | None]] = []

    def begin(self, connection: Connection) -> None:
        """MySQL can roll a transaction back without an error, as 9.6 does on a deadlock in ON UPDATE CASCADE.

        The locks are then gone, and what is noted here is false. Only the loss of a savepoint shows it.
        """
        if is_mysql(connection):
            connection.exec_driver_sql("SAVEPOINT freshet_whole")

    def end(self, connection: Connection) -> None:
        """Raises if this is no longer the transaction that `begin` was called in."""
        try:
            if is_mysql(connection):
                connection.exec_driver_sql("RELEASE SAVEPOINT freshet_whole")
        except DBAPIError as error:
            error.add_note("The server ended the transaction before its commit, probably on a deadlock. Run it again.")
            raise

    def savepoint(self, name: str) -> None:
        self._savepoints.append((name, len(self.before), self.failure))

    def release(self, name: str) -> None:
        while self._savepoints and self._savepoints.pop()[0] != name:
            pass

    def roll_back_to(self, name: str) -> None:
        """Forgets the rows locked since, as others may now change them."""
        while self._savepoints and self._savepoints[-1][0] != name:
            self._savepoints.pop()
        if self._savepoints:
            _, size, self.failure = self._savepoints[-1]
            while len(self.before) > size:
                self.before.popitem()

    def about_to_change(self, connection: Connection, table: Watched, rows: list[Row], changed: Changed) -> None:
        """Notes locked rows, and locks and notes all that their change cascades to."""
        for reached, found in _cascade(connection, table, rows, changed):
            if reached.shape:
                for row in found:
                    self.before.setdefault((reached, row.key), row.stored)

    def have_changed(self, connection: Connection, table: Watched, rows: list[Row], changed: frozenset[str]) -> None:
        """Notes as new whichever of these rows, and of those that a cascade moved with them, were not there before."""
        for reached, found in _cascade(connection, table, rows, changed):
            self.created(reached, (row.key for row in found))

    def created(self, table: Watched, keys: Iterable[Values]) -> None:
        if table.shape:
            for key in keys:
                self.before.setdefault((table, key), None)

    def changes(self, connection: Connection) -> Iterator[Change]:
        if self.failure:
            raise CaptureError(f"the transaction was rolled back, as its changes are not all known: {self.failure}")
        self.end(connection)
        keys = defaultdict(list)
        for table, key in self.before:
            keys[table].append(key)
        after = {}
        for table, wanted in keys.items():
            # Without a lock, MySQL answers from the transaction's snapshot, which may be older than `before`.
            query = table.select() if connection.dialect.name == "postgresql" else table.locking(frozenset())
            after.update({(table, row.key): row.stored for row in table.by_key(connection, wanted, query)})
        for (table, key), old in self.before.items():
            if (new := after.get((table, key))) != old:
                yield from difference(table, old, new)


def difference(table: Watched, old: Values | None, new: Values | None) -> Iterator[Change]:
    """A row that was too large to publish can still be shrunk or deleted."""
    shape = table.shape
    assert shape

    def published(stored: Values | None) -> tuple[str | None, bytes | None]:
        if stored is None or not shape.exists(image := table.image(stored)):
            return None, None
        return shape.key(image), shape.publish(image)

    (old_key, before), (new_key, value) = published(old), published(new)
    if new_key and len(new_key.encode()) > _MAX_KEY:
        raise CaptureError(f"a row of {shape.table.name} has a key of over {_MAX_KEY} bytes; use a shorter one")
    if value and len(value) > _MAX_VALUE:
        raise CaptureError(f"{new_key} has {len(value)} bytes, over the 4 MiB limit; redact a large column")
    if before and len(before) > _MAX_VALUE:
        before = b"{}"
    if old_key and old_key != new_key and len(old_key.encode()) <= _MAX_KEY:  # the hub never had a longer one
        yield Change(shape, old_key, None, before)
    if new_key:
        yield Change(shape, new_key, value, before if old_key == new_key else None)


def _cascade(
    connection: Connection, table: Watched, rows: list[Row], changed: Changed
) -> Iterator[tuple[Watched, list[Row]]]:
    followed: set[tuple[Link, bool, Values]] = set()  # foreign keys may form cycles
    queue = [(table, rows, changed)]
    while queue:
        parent, found, change = queue.pop()
        yield parent, found
        for link in parent.links:
            deleted = change is None
            if not (link.on_delete if change is None else link.on_update and change.intersection(link.parent_columns)):
                continue
            referred = dict.fromkeys(tuple(row.referenced[name] for name in link.parent_columns) for row in found)
            wanted = [v for v in referred if None not in v and (link, deleted, v) not in followed]
            followed.update((link, deleted, v) for v in wanted)
            child, effect = link.child, None if deleted and link.on_delete == "CASCADE" else frozenset(link.columns)
            pairs = zip(link.columns, link.parent_columns, strict=True)
            columns = [type_coerce(child.columns[own], parent.columns[other].type) for own, other in pairs]
            if children := child.matching(connection, child.locking(effect), columns, wanted):
                queue.append((child, children, effect))
