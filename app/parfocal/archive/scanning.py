"""Scanning folders for slides."""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from parfocal.archive.handle import Archive
from parfocal.archive.intake import register_files
from parfocal.db.database import BATCH_ROWS
from parfocal.jobs.queue import Priority
from parfocal.slides.discovery import Skipped, SlideFile, discover


@dataclass
class Scan:
    slide_keys: list[int] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def scan(archive: Archive, path: Path, fallback_mpp: float | None = None) -> Scan:
    path, result = path.resolve(), Scan()
    found = discover(path)
    while batch := list(islice(found, BATCH_ROWS)):
        result.skipped += [each for each in batch if isinstance(each, Skipped)]
        if files := [each for each in batch if isinstance(each, SlideFile)]:
            with archive.write() as session:
                slides = register_files(
                    session, path if path.is_dir() else path.parent, files, Priority.BACKLOG, fallback_mpp
                )
            result.slide_keys += [slide.key for slide in slides]
    return result
