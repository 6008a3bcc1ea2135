"""What a deletion leaves outside its rows: uploaded files, work in progress, snapshots and SQLite's write-ahead log."""

import shutil
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.archive.scratch import abandoned, unfinished_folders
from parfocal.archive.tombstones import by_upload, deleted_among
from parfocal.db.tables import Slide
from parfocal.ingest.partial_files import partial_folder, partial_folders, remove_idle_transfers
from parfocal.search.erasure import erase

_CHECKPOINT_SECONDS = 0.25


@dataclass
class Leftovers:
    slide_ids: dict[int, str] = field(default_factory=dict)
    """By key."""
    upload_ids: list[str] = field(default_factory=list)
    of_patient: bool = False


def remove_leftovers(archive: Archive, leftovers: Leftovers) -> None:
    """Call once the deletion has committed."""
    _remove_uploads(archive, [*leftovers.slide_ids.values(), *leftovers.upload_ids])
    for folder in archive.settings.snapshots.glob("*/"):
        erase(folder, leftovers.slide_ids)
    if leftovers.of_patient:
        remove_idle_transfers(archive.settings)
    _remove_abandoned_work(archive)
    _empty_write_ahead_log(archive)


def finish_interrupted_deletions(archive: Archive) -> None:
    """Only a tombstone condemns a finished upload. Having no slide does not: the database may be the wrong one."""
    folders = *archive.settings.uploads.iterdir(), *partial_folders(archive.settings)
    with archive.read() as session:
        left = deleted_among(session, (by_upload(folder.name) for folder in folders))
    _remove_uploads(archive, [upload_id for _, upload_id in left])
    _remove_abandoned_work(archive)
    _empty_write_ahead_log(archive)


def retry_emptying_write_ahead_log(archive: Archive) -> None:
    """For when a long reader, such as a backup, was in the way."""
    if _log_is_due(archive).exists():
        _empty_write_ahead_log(archive)


def _remove_uploads(archive: Archive, ids: Iterable[str]) -> None:
    for each in ids:
        for folder in (archive.settings.uploads / each, partial_folder(archive.settings, each)):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)


def _remove_abandoned_work(archive: Archive) -> None:
    """Nobody can say whose data a killed restore, sheet or upload left."""
    uploads, kept = archive.settings.uploads, partial_folder(archive.settings, "")
    for folder in {*archive.settings.scratch.glob("*/"), *uploads.glob(".*/"), *unfinished_folders(uploads)} - {kept}:
        with abandoned(folder) as is_abandoned, archive.read() as session:
            if is_abandoned and not session.scalar(select(Slide.key).where(Slide.id == folder.name)):
                shutil.rmtree(folder, ignore_errors=True)


def _empty_write_ahead_log(archive: Archive) -> None:
    """On a connection of its own, which soon gives up, as writers wait meanwhile."""
    if not archive.database.is_sqlite:
        return
    _log_is_due(archive).unlink(missing_ok=True)
    with closing(sqlite3.connect(str(archive.database.engine.url.database), _CHECKPOINT_SECONDS)) as connection:
        was_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if was_busy:
        _log_is_due(archive).touch()


def _log_is_due(archive: Archive) -> Path:
    return archive.settings.scratch / "empty-write-ahead-log"
