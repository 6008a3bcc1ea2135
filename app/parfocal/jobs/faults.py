"""Faults of the machine, as opposed to those of a slide or a request."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError, TimeoutError

from parfocal.errors import Unavailable

DATABASE_AWAY = (OperationalError, InterfaceError, TimeoutError)

_POSTGRES_DISK_FULL = "53100"


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, DBAPIError):
        return (
            getattr(error.orig, "sqlite_errorname", None) == "SQLITE_FULL"
            or getattr(error.orig, "pgcode", None) == _POSTGRES_DISK_FULL
        )
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def file_errors_explained(outcome: str) -> Iterator[None]:
    try:
        yield
    except (OSError, DBAPIError) as error:
        if is_disk_full(error):
            raise Unavailable("disk_full", f"The disk is full. {outcome}. Free some space and try again.") from error
        if isinstance(error, DBAPIError):
            cause = str(error.orig).strip()
            raise Unavailable("database_unavailable", f"The database failed: {cause}. {outcome}.") from error
        cause = f"{error.filename or 'A file'} cannot be reached ({error.strerror})"
        raise Unavailable("file_unreachable", f"{cause}. {outcome}. Check the path and its permissions.") from error
