"""Brings a database to this release's schema."""

from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, inspect, text

from parfocal.db.database import Database
from parfocal.errors import Conflict

REVISIONS = ("0001",)
"""Oldest first. Listed here because importing Alembic to ask would slow every command."""

_POSTGRES_LOCK = 0x70617266


def upgrade(database: Database, lock_file: Path) -> None:
    with database.engine.connect() as connection:
        if _revision(connection) == REVISIONS[-1]:
            return

    from alembic import command
    from alembic.config import Config

    with FileLock(lock_file):
        if database.is_sqlite:
            driver = database.engine.raw_connection()
            driver.cursor().execute("PRAGMA journal_mode = WAL")
            driver.close()
        with database.write_alongside() as session:
            if not database.is_sqlite:
                session.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _POSTGRES_LOCK})
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", "parfocal_migrations:.")
            command.upgrade(config, "head")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision not in (None, *REVISIONS):
        raise Conflict(
            "archive_too_new",
            f"This archive was written by a newer Parfocal (schema {revision}) and has not been touched. "
            "Upgrade Parfocal to open it.",
        )
    return revision
