"""The tables whose writes matter, and how their rows are read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Dialect, FromClause, Select, Table, and_, or_, select, type_coerce

from . import values
from .shape import Image, Shape, key_of

Values = tuple[Any, ...]


def is_mysql(connection: Connection) -> bool:
    return connection.dialect.name in ("mysql", "mariadb")


class Row(NamedTuple):
    key: Values
    """The primary key, in the model's types."""
    referenced: dict[str, Any]
    """The columns that cascading foreign keys refer to."""
    stored: Values
    """Every column, if the table is captured."""
    extra: Values
    """What the caller added to the query."""


@dataclass(frozen=True, eq=False)
class Link:
    """A foreign key through which a write to its parent changes `child`."""

    child: "Watched"
    columns: tuple[str, ...]
    parent_columns: tuple[str, ...]
    on_delete: str | None
    on_update: str | None


class Watched:
    """A table that is captured, and so has a shape, or that cascades into one. Columns go by their names in SQL."""

    def __init__(self, table: Table, shape: Shape | None, dialect: Dialect) -> None:
        self.table, self.shape, self.dialect = table, shape, dialect
        self.columns = {column.name: column for column in table.columns}
        self.key = key_of(table)
        self.links: list[Link] = []
        self.uniques: list[tuple[str, ...]] = [self.key] if self.key else []
        self.opaque_unique = False
        """There is a unique index on something other than whole columns."""
        self.key_hint: str | None = None
        self._stored = {c.name: values.stored_type(c.type, dialect) for c in (shape.columns if shape else ())}
        self._decoders = {name: values.decoder(stored, dialect) for name, stored in self._stored.items()}
        self._referenced: list[str] = []
        self._select: Select[Any] | None = None

    def add_link(self, link: Link) -> None:
        self.links.append(link)
        self._referenced += [name for name in link.parent_columns if name not in self._referenced]

    def select(self, source: FromClause | None = None) -> Select[Any]:
        """Selects what `fetch` needs, from the table or from an alias or another declaration of it."""
        if source is None or source == self.table:
            if self._select is None:
                self._select = self._build(self.table)
            return self._select
        return self._build(source)

    def readable_from(self, source: FromClause) -> bool:
        return {column.name for column in source.c} >= {*self.key, *self._referenced, *self._stored}

    def _build(self, source: FromClause) -> Select[Any]:
        named = {column.name: column for column in source.c}
        typed = [type_coerce(named[name], self.columns[name].type) for name in (*self.key, *self._referenced)]
        stored = [values.reading(named[name], kind, self.dialect) for name, kind in self._stored.items()]
        return select(*(column.label(f"freshet_{i}") for i, column in enumerate([*typed, *stored])))

    def fetch(self, connection: Connection, query: Select[Any], parameters: dict[str, Any] | None = None) -> list[Row]:
        return [self.row(cells) for cells in connection.execute(query, parameters).all()]

    def row(self, cells: Sequence[Any]) -> Row:
        """Takes apart a row of `select`."""
        a = len(self.key)
        b = a + len(self._referenced)
        c = b + len(self._stored)
        cells = tuple(cells)
        return Row(cells[:a], dict(zip(self._referenced, cells[a:b], strict=True)), cells[b:c], cells[c:])

    def matching(
        self,
        connection: Connection,
        query: Select[Any],
        columns: Sequence[ColumnElement[Any]],
        wanted: Iterable[Values],
    ) -> list[Row]:
        return [row for batch in _any_of(columns, list(wanted)) for row in self.fetch(connection, query.where(batch))]

    def by_key(self, connection: Connection, keys: Iterable[Values], query: Select[Any] | None = None) -> list[Row]:
        query = self.select() if query is None else query
        if self.key_hint:
            query = query.with_hint(self.table, self.key_hint)
        return self.matching(connection, query, [self.columns[name] for name in self.key], keys)

    def locking(self, changed: frozenset[str] | None, source: FromClause | None = None) -> Select[Any]:
        """Takes the lock that changing these columns would take, or with None that of a delete.

        A stronger one would make PostgreSQL hold up, and deadlock with, inserts of rows that refer to these.
        """
        weak = changed is not None and changed.isdisjoint([*self.key, *self._referenced])
        postgresql = self.dialect.name == "postgresql"
        of = (self.table if source is None else source) if postgresql else None
        return self.select(source).with_for_update(key_share=weak and postgresql, of=of)

    def image(self, stored: Values) -> Image:
        pairs = zip(self._decoders.items(), stored, strict=True)
        return {name: None if value is None else decode(value) for (name, decode), value in pairs}


def _any_of(columns: Sequence[ColumnElement[Any]], wanted: list[Values]) -> Iterator[ColumnElement[bool]]:
    """In batches, for the limits on parameters and nesting. A row-value IN would not use SQLite's indexes."""
    size = 1000 if len(columns) == 1 else 200
    for start in range(0, len(wanted), size):
        batch = wanted[start : start + size]
        if len(columns) == 1:
            yield columns[0].in_([value for (value,) in batch])
        else:
            yield or_(*(and_(*(c == v for c, v in zip(columns, row, strict=True))) for row in batch))
