"""Watched folders. They are polled, because network shares do not tell of changes made by other machines."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import PositiveFloat

from parfocal.archive.handle import Archive
from parfocal.archive.status import FILE_MISSING
from parfocal.errors import ParfocalError
from parfocal.ingest.folders.scanning import Scan, scan
from parfocal.metadata.sheets.folders import FOLDER_SHEET, Sheets
from parfocal.settings import EnvironmentSettings, Folders
from parfocal.slides.discovery import SlideFile

_LONGEST_REST_SECONDS = 10.0
_REST_PER_SCAN = 10
"""A large share is left alone for this many times as long as its scan took."""


class WatchSettings(EnvironmentSettings):
    watched_folders: Folders = ()
    """Folders, separated as in PATH, whose new and changed slides this machine indexes as they appear."""
    settle_seconds: PositiveFloat = 60
    """How long a watched file must stay unchanged before it is taken to be complete."""


@dataclass
class Watcher:
    folder: Path
    settle_seconds: float
    fallback_mpp: float | None = None
    due_at: float = 0.0
    """On the monotonic clock."""
    scan_fault: ParfocalError | None = None
    sheet_fault: ParfocalError | None = None
    _unchanged_since: dict[tuple[Path, int, int], float] = field(default_factory=dict)
    _sheet_read: tuple[Path, int, int] | None = None

    def look(self, archive: Archive) -> Scan | None:
        """None if the folder could not be scanned, which `scan_fault` explains."""
        started, before, self._unchanged_since = time.monotonic(), self._unchanged_since, {}

        def is_settled(state: tuple[Path, int, int]) -> bool:
            # Timed by this clock, since copying tools backdate files and a share's clock may be wrong.
            since = self._unchanged_since[state] = before.get(state, time.monotonic())
            return time.monotonic() - since >= self.settle_seconds

        def hold_back(file: SlideFile) -> str | None:
            settled = file.size_bytes and is_settled((file.path, file.size_bytes, file.mtime_ns))
            return None if settled else "it may still be being written"

        try:
            sheet = self._sheet_state()
            sheet_is_due = sheet is not None and sheet != self._sheet_read and is_settled(sheet)
            result = scan(archive, self.folder, self.fallback_mpp, retried={FILE_MISSING[0]}, hold_back=hold_back)
            if sheet_is_due:
                self._load_sheet(archive)
                self._sheet_read = sheet
        except ParfocalError as error:
            self.scan_fault = error
            return None
        else:
            self.scan_fault = None
            return result
        finally:
            rest = min(_LONGEST_REST_SECONDS, self.settle_seconds)
            self.due_at = time.monotonic() + max(rest, _REST_PER_SCAN * (time.monotonic() - started))

    def _sheet_state(self) -> tuple[Path, int, int] | None:
        try:
            status = (self.folder / FOLDER_SHEET).stat()
        except OSError:
            return None
        return self.folder / FOLDER_SHEET, status.st_size, status.st_mtime_ns

    def _load_sheet(self, archive: Archive) -> None:
        """A bad sheet does not stop the slides, which get their rows once it is corrected."""
        self.sheet_fault = None
        try:
            Sheets(archive, [self.folder]).load()
        except ParfocalError as error:
            self.sheet_fault = error
