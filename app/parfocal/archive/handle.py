"""An open archive: what every route, command and job is handed."""

from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Self

from sqlalchemy import event
from sqlalchemy.exc import OperationalError, ProgrammingError

from parfocal.db.database import Database
from parfocal.errors import Unavailable
from parfocal.jobs.dispatch import Dispatcher
from parfocal.settings import Settings, from_environment
from parfocal_migrations.upgrade import upgrade

if TYPE_CHECKING:
    from parfocal.index.live_index import LiveIndex

_INSUFFICIENT_PRIVILEGE = "42501"


class Archive:
    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or from_environment(Settings)
        for folder in (self.settings.home, self.settings.uploads, self.settings.snapshots, self.settings.scratch):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.database = Database(self.settings)
        self.read, self.write = self.database.read, self.database.write
        self.dispatcher = Dispatcher(self.settings)
        event.listen(self.database.sessions, "after_commit", self.dispatcher.committed)
        try:
            upgrade(self.database, self.settings.scratch / "upgrade.lock")
        except OperationalError as error:
            where = "PARFOCAL_HOME" if self.database.is_sqlite else "PARFOCAL_DATABASE_URL and that Postgres is running"
            raise Unavailable(
                "database_unavailable", f"The database cannot be opened: {str(error.orig).strip()}. Check {where}."
            ) from error
        except ProgrammingError as error:
            if getattr(error.orig, "pgcode", None) != _INSUFFICIENT_PRIVILEGE:
                raise
            raise Unavailable(
                "database_unavailable",
                "The role in PARFOCAL_DATABASE_URL lacks rights to Parfocal's tables. "
                "Give it the database: ALTER DATABASE name OWNER TO role.",
            ) from error

    @cached_property
    def live_index(self) -> "LiveIndex":
        from parfocal.index.live_index import LiveIndex  # Commands that never search are spared the import.

        return LiveIndex(self.database, self.settings.snapshots)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.database.engine.dispose()
