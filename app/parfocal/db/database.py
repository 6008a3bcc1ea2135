"""Connections and transactions, alike on SQLite and Postgres."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.orm import Session, sessionmaker

from parfocal.db.tables import State
from parfocal.errors import InvalidInput
from parfocal.settings import Settings

BATCH_ROWS = 500
"""How many rows one statement names: quick, and far below either database's limit on parameters."""

_LOCK_WAIT_SECONDS = 300


class Database:
    def __init__(self, settings: Settings) -> None:
        self.is_sqlite = settings.database_url is None
        self.engine = _create_engine(settings)
        self.sessions = sessionmaker(expire_on_commit=False)
        self._readers: Engine
        self._writers: Engine
        if self.is_sqlite:
            self._readers = self.engine
            self._writers = self.engine.execution_options(begin="BEGIN IMMEDIATE")
        else:
            self._readers = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._writers = self.engine

    def read(self) -> Session:
        """One consistent view of the database, to be used in a `with` block."""
        return self.sessions(bind=self._readers)

    def watch(self) -> Connection:
        """For polling: each statement sees the latest commits, at a fraction of a session's cost."""
        connection = self.engine.connect()
        if self.is_sqlite:
            return connection.execution_options(begin=None)
        return connection.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that commits at the end of the block. Never nest two.

        Writers take turns on Postgres as they do on SQLite, so what one has read stays true until it commits, and the
        change log's counter rises in commit order. Keep slow work outside.
        """
        with self.write_alongside() as session:
            if not self.is_sqlite:
                # The time limit frees the other writers from one whose machine has frozen.
                limit = func.set_config("idle_in_transaction_session_timeout", f"{_LOCK_WAIT_SECONDS}s", True)
                session.execute(select(State.id, limit).with_for_update())
            yield session

    @contextmanager
    def write_alongside(self) -> Iterator[Session]:
        """For a single statement that depends on nothing read before, and so need not wait its turn on Postgres."""
        with self.sessions(bind=self._writers) as session, session.begin():
            yield session


def state_of(session: Session) -> State:
    return session.get_one(State, 1)


def _create_engine(settings: Settings) -> Engine:
    if settings.database_url is None:
        url = URL.create("sqlite", database=str(settings.home / "parfocal.db"))
        options: dict[str, Any] = {"connect_args": {"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None}}
    elif settings.database_url.startswith("postgres"):
        url = make_url(settings.database_url).set(drivername="postgresql+psycopg2")
        options = {
            "connect_args": {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000},
            "pool_pre_ping": True,
            "executemany_mode": "values_plus_batch",  # Otherwise each updated row is a round trip.
        }
    else:
        raise InvalidInput(
            "bad_setting", "PARFOCAL_DATABASE_URL must start with postgresql://. Unset it to use the embedded database."
        )
    engine = create_engine(
        url,
        **options,
        pool_size=10,
        max_overflow=40,
        hide_parameters=True,  # They would carry patient identifiers into error messages.
        json_serializer=_to_json,
        json_deserializer=orjson.loads,
    )
    if settings.database_url is None:
        event.listen(engine, "connect", _configure_sqlite)
        event.listen(engine, "begin", _begin_sqlite)
    return engine


def _to_json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY).decode()


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # secure_delete overwrites a deleted patient's rows, which would otherwise linger in free pages.
    for pragma in ("foreign_keys = ON", "secure_delete = ON", "cache_size = -32000"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    """The driver would begin only at the first write, leaving the reads before it outside the transaction."""
    if statement := connection.get_execution_options().get("begin", "BEGIN"):
        connection.exec_driver_sql(statement)
