"""The models of the tests, and what their tables should look like on a hub."""

from typing import Any
from urllib.parse import quote

from sqlalchemy import (
    Column,
    Connection,
    Engine,
    ForeignKey,
    Integer,
    String,
    Table,
    func,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship
from sqlalchemy.sql.dml import Insert

from freshet_sqlalchemy import DELETED, REDACT, Capture

SECRET = "hunter2"


class Base(DeclarativeBase):
    type_annotation_map = {str: String(60)}  # noqa: RUF012 - SQLAlchemy reads it


class Team(Base):
    """Not captured, but it cascades into users."""

    __tablename__ = "teams"
    id: Mapped[int] = mapped_column(primary_key=True)


class Tag(Base):
    __tablename__ = "tags"
    name: Mapped[str] = mapped_column(primary_key=True)


user_tags = Table(
    "user_tags",
    Base.metadata,
    Column("user_id", ForeignKey("users.id", ondelete="CASCADE", onupdate="CASCADE"), primary_key=True),
    Column("tag", ForeignKey("tags.name", ondelete="CASCADE", onupdate="CASCADE"), primary_key=True),
    Column("weight", Integer, server_default="7"),
)


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)
    visits: Mapped[int] = mapped_column("n", server_default="0")
    password: Mapped[str] = mapped_column(default=SECRET, info=REDACT)
    team_id: Mapped[int | None] = mapped_column(ForeignKey("teams.id", ondelete="CASCADE"))
    tags: Mapped[list[Tag]] = relationship(secondary=user_tags)


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    region: Mapped[str] = mapped_column(default="eu")
    total: Mapped[int] = mapped_column(default=0)
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="SET NULL", onupdate="CASCADE"))
    removed: Mapped[bool] = mapped_column(default=False, info=DELETED)


def new_capture() -> Capture:
    return Capture("shop", [User, Tag, Order], keys={Order: "shop/orders/{region}/{id}"}, source="tests")


def send_again(capture: Capture, engine: Engine) -> None:
    """Does the part of a resync that needs no hub."""
    with engine.begin() as connection:
        connection.execute(text("DELETE FROM freshet_outbox_state WHERE name LIKE 'table:%'"))
    capture.install(engine)


def upsert_users(session: Session, rows: list[dict[str, Any]] | None = None) -> Insert:
    """Counts a visit for each email that is there already."""
    dialect, users = session.get_bind().dialect.name, Base.metadata.tables["users"]
    if dialect in ("mysql", "mariadb"):
        # The drivers take no parameter in this clause of an executemany.
        duplicate = mysql.insert(users).on_duplicate_key_update(n=users.c.n + literal_column("1"))
        return duplicate.values(rows) if rows else duplicate
    insert = postgresql.insert(users) if dialect == "postgresql" else sqlite.insert(users)
    conflict = insert.on_conflict_do_update(index_elements=["email"], set_={"n": users.c.n + 1})
    return conflict.values(rows) if rows else conflict


def count(session: Session, model: type[Base]) -> int | None:
    return session.scalar(select(func.count()).select_from(model))


def expected(connection: Connection) -> dict[str, Any]:
    """Reads the tables without the adapter."""
    keys = {}
    for name, template in {
        "users": "shop/users/{id}",
        "tags": "shop/tags/{name}",
        "user_tags": "shop/user_tags/{user_id}/{tag}",
        "orders": "shop/orders/{region}/{id}",
    }.items():
        for row in connection.execute(select(Base.metadata.tables[name])).mappings():
            if not row.get("removed"):
                key = template.format(**{column: quote(str(value), safe="") for column, value in row.items()})
                keys[key] = {column: value for column, value in row.items() if column != "password"}
    return keys
