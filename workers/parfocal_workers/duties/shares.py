"""Keeping an eye on shares and on watched folders."""

import logging
import time
from functools import cache

from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.archive.roots import check_root
from parfocal.db.tables import Job, Root, Slide
from parfocal.ingest.folders.watching import Watcher, WatchSettings
from parfocal.settings import from_environment
from parfocal_workers.duties.sweeper import take_back

log = logging.getLogger(__name__)


def tend_shares(archive: Archive) -> None:
    """Resumes roots that are back. Pauses those that went away under a running job, whose read may never return."""
    at_work = select(Slide.root_id).join(Job).where(Job.status == "running")
    with archive.read() as session:
        roots = session.scalars(select(Root).where(Root.away | Root.id.in_(at_work))).all()
    for root in roots:
        away = not check_root(archive.database, root)
        if away != root.away:
            log.warning("Root %s %s", root.id, "cannot be reached, so its jobs wait" if away else "is back")
        if away:
            take_back(archive, Job.slide_key.in_(select(Slide.key).where(Slide.root_id == root.id)), blameless=True)


def watch_folders(archive: Archive) -> None:
    for number, watcher in enumerate(_watchers(), 1):
        if time.monotonic() < watcher.due_at:
            continue
        scan_fault, sheet_fault = watcher.scan_fault, watcher.sheet_fault
        watcher.look(archive)
        if watcher.scan_fault and not scan_fault:
            log.warning("Watched folder %s is not scanned (%s); see `parfocal doctor`", number, watcher.scan_fault.code)
        elif scan_fault and not watcher.scan_fault:
            log.warning("Watched folder %s is scanned again", number)
        if watcher.sheet_fault not in (None, sheet_fault):
            log.warning("Watched folder %s has a bad sheet; `parfocal metadata --dry-run` says why", number)


@cache
def _watchers() -> list[Watcher]:
    settings = from_environment(WatchSettings)
    return [Watcher(folder, settings.settle_seconds) for folder in settings.watched_folders]
