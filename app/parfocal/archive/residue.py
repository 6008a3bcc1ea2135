"""What a deleted slide leaves outside its rows: an uploaded file, snapshot entries and SQLite's write-ahead log."""

import shutil
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress

from parfocal.archive.handle import Archive
from parfocal.archive.tombstones import buried, upload_mark
from parfocal.search.erasure import erase

_CHECKPOINT_SECONDS = 1


def remove_residue(archive: Archive, ids_by_key: Mapping[int, str]) -> None:
    """Call once the deletion has committed."""
    _remove_uploads(archive, ids_by_key.values())
    for folder in archive.settings.snapshots.glob("*/"):
        erase(folder, ids_by_key)
    _empty_write_ahead_log(archive)


def finish_interrupted_deletions(archive: Archive) -> None:
    """Only a tombstone condemns a folder. Having no slide does not: the database may be the wrong one."""
    with archive.read() as session:
        left = buried(session, (upload_mark(folder.name) for folder in archive.settings.uploads.iterdir()))
    _remove_uploads(archive, [slide_id for _, slide_id in left])
    _empty_write_ahead_log(archive)


def _remove_uploads(archive: Archive, slide_ids: Iterable[str]) -> None:
    for slide_id in slide_ids:
        with suppress(FileNotFoundError):
            shutil.rmtree(archive.settings.uploads / slide_id)


def _empty_write_ahead_log(archive: Archive) -> None:
    """On a connection of its own, which soon gives up if a long reader such as a backup is in the way."""
    if archive.database.is_sqlite:
        with closing(sqlite3.connect(str(archive.database.engine.url.database), _CHECKPOINT_SECONDS)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
