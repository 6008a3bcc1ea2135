"""What commands that touch the archive do first."""

import logging
from typing import TYPE_CHECKING

from parfocal.cli.auditing import audit_command
from parfocal.errors import NotFound

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive


def open_archive(log_level: int = logging.ERROR) -> "Archive":
    from parfocal.archive.handle import Archive
    from parfocal.logs import configure_logging

    configure_logging(log_level)
    archive = Archive()
    audit_command(archive)
    return archive


def open_existing_archive() -> "Archive":
    """A scheduled job that lacks PARFOCAL_HOME would otherwise make an empty archive, and report success on that."""
    from parfocal.settings import Settings, from_environment

    settings = from_environment(Settings)
    if settings.database_url is None and not (settings.home / "parfocal.db").exists():
        raise NotFound("no_archive", f"There is no archive in {settings.home}. Set PARFOCAL_HOME to its data folder.")
    return open_archive()
