"""Scans that run in the background, and keeping an eye on shares."""

import logging
import time
from collections import Counter
from functools import cache

from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.archive.roots import is_reachable, on_disk, set_away
from parfocal.db.tables.jobs import Job
from parfocal.db.tables.slides import Root, Slide
from parfocal.ingest.folders import scanning
from parfocal.ingest.folders.watching import Watcher, WatchSettings
from parfocal.jobs.leases import Lease
from parfocal.metadata.sheets.folders import read_sheets
from parfocal.settings import from_environment
from parfocal.slides.discovery import SlideFile
from parfocal_workers.duties.sweeper import take_back
from parfocal_workers.jobs.slide_files import come_back_later
from parfocal_workers.watchdog import watchdog

_AWAY_SECONDS = 30.0
_MOST_LISTED = 1000

log = logging.getLogger(__name__)


def scan(archive: Archive, lease: Lease) -> None:
    path, within = on_disk(lease.payload["path"]), on_disk(lease.payload["within"])

    def hold_back(file: SlideFile) -> str | None:
        inside = all(member.resolve().is_relative_to(within) for member in file.members)
        return None if inside else "it is a link that leads out of the archive root"

    with watchdog(archive.settings.stall_seconds) as still_alive:

        def on_progress() -> None:
            still_alive()
            lease.report(0.0)

        sheets = read_sheets(archive.settings, [path])
        for sheet in sheets:
            sheet.load(archive, before_scan=True)
        try:
            found = scanning.scan(
                archive, path, lease.payload["fallback_mpp"], hold_back=hold_back, on_progress=on_progress
            )
        except scanning.ShareAway:
            come_back_later(lease, _AWAY_SECONDS)
    reports = [sheet.load(archive) for sheet in sheets]
    skipped = [each for each in found.skipped if all(each.path != sheet.path for sheet in sheets)]
    # Results outlive deletions and any viewer reads them, so they hold counts and row numbers but no names.
    result = found.counts.model_dump() | {"skipped": dict(Counter(each.reason for each in skipped))}
    for report in reports:
        rows = {
            kind: getattr(report, kind)[:_MOST_LISTED] for kind in ("unmatched", "ambiguous", "outdated", "deleted")
        }
        result["sheet"] = {"matched": report.matched, **rows}
    with lease.write() as session:
        lease.succeed(session, result)


def tend_shares(archive: Archive) -> None:
    """Resumes roots that are back. Pauses those that went away under a running job, whose read may never return."""
    at_work = select(Slide.root_id).join(Job).where(Job.status == "running")
    with archive.read() as session:
        roots = session.scalars(select(Root).where(Root.away | Root.id.in_(at_work))).all()
    for root in roots:
        away = not is_reachable(on_disk(root.path))
        if away != root.away:
            log.warning("Root %s %s", root.id, "cannot be reached, so its jobs wait" if away else "is back")
            with archive.write() as session:
                set_away(session, root.id, away)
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
