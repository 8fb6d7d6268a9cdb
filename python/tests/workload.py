"""A seeded random workload. As a program it takes a database and a number of transactions for each of its writers,
and prints what the hub should then hold."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

from databases import async_engine, sync_engine
from shop import SECRET, Base, Order, Tag, Team, User, expected, new_capture, send_again, upsert_users, user_tags
from sqlalchemy import Engine, delete, insert, select, text, update
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import ObjectDeletedError, StaleDataError
from sqlalchemy.util import greenlet_spawn

from freshet_sqlalchemy import RequestScope, touches


def write(session: Session, random: Random) -> None:
    email, other = (f"u{n}" for n in random.sample(range(12), 2))
    tag, n = random.choice(["a", "b/c", "d%"]), random.randrange(1, 4)
    chosen, user_id = User.email == email, select(User.id).where(User.email == email)
    match random.randrange(14):
        case 0:
            session.merge(Team(id=n))
            session.flush()
            session.add(User(email=email, team_id=n, tags=[session.merge(Tag(name=tag))]))
        case 1:
            session.execute(upsert_users(session, [{"email": email}, {"email": other}]))
        case 2:
            session.execute(upsert_users(session), [{"email": email}, {"email": other}])
        case 3:
            session.execute(update(User).where(User.visits % 3 == n - 1).values(visits=User.visits + 1))
        case 4:
            session.execute(delete(User).where(chosen))
        case 5:
            session.execute(insert(Order), [{"user_id": session.scalar(user_id), "total": i} for i in range(n)])
        case 6:
            session.execute(update(Order).where(Order.total == n - 1).values(removed=~Order.removed, region=tag))
        case 7:
            session.execute(delete(Order).where(Order.user_id.is_(None)))
        case 8:
            session.execute(update(User).where(chosen).values(id=-random.randrange(1, 10**9)))
        case 9:
            session.execute(delete(Team).where(Team.id == n))
        case 10:
            session.execute(update(Tag).where(Tag.name == tag).values(name=f"t{random.randrange(10**9)}"))
        case 11:
            session.execute(update(user_tags).where(user_tags.c.tag == tag).values(weight=n))
        case 12:
            raw = text("UPDATE users SET n = n + 2 WHERE id = :id")
            key = session.scalar(user_id) or 0
            session.execute(raw, {"id": key}, execution_options=touches(User, User.id == key))
        case _:
            if user := session.scalar(select(User).where(chosen)):
                user.password, user.tags = f"{SECRET}{n}", [session.merge(Tag(name=tag))]
    session.flush()


def run(engine: Engine, seed: int, transactions: int) -> int:
    """Returns how many committed. The rest rolled back, by choice or on a conflict."""
    random, committed = Random(seed), 0
    for _ in range(transactions):
        with RequestScope(), Session(engine) as session, suppress(DBAPIError, StaleDataError, ObjectDeletedError):
            for _ in range(random.randrange(1, 4)):
                write(session, random)
            with suppress(IntegrityError), session.begin_nested() as savepoint:
                write(session, random)
                if random.random() < 0.5:
                    savepoint.rollback()
            if random.random() < 0.9:
                session.commit()
                committed += 1
    return committed


def main(address: str, transactions: int) -> None:
    engine, asynchronous, capture = sync_engine(address), async_engine(address), new_capture()
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(User(email="from before capture"))
    capture.install(engine)
    asyncio.run(capture.install_async(asynchronous))
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(run, engine, seed, transactions) for seed in range(3)]
        asyncio.run(greenlet_spawn(run, asynchronous.sync_engine, 3, transactions))
        send_again(capture, engine)
        for writer in writers:
            writer.result()
    with engine.begin() as connection:
        connection.execute(insert(Tag).values(name="last"))
        print(json.dumps(expected(connection)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
