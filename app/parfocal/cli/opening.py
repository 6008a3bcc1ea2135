"""What commands that touch the archive do first."""

import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive


def open_archive(log_level: int = logging.ERROR) -> "Archive":
    from parfocal.archive.handle import Archive
    from parfocal.cli.auditing import audit_command
    from parfocal.logs import configure_logging

    configure_logging(log_level)
    archive = Archive()
    audit_command(archive)
    return archive
