"""Applying a metadata sheet from a command."""

import csv
from pathlib import Path

from parfocal.archive.handle import Archive
from parfocal.archive.metadata import Metadata, set_metadata
from parfocal.archive.slides import find_slide


def apply_sheets(archive: Archive, paths: list[Path], named: Path | None) -> None:
    sheets = [path / "metadata.csv" for path in paths if (path / "metadata.csv").is_file()] + ([named] if named else [])
    for sheet in sheets:
        with archive.write() as session, sheet.open() as file:
            rows = [(find_slide(session, row.pop("slide")), Metadata(**row).given()) for row in csv.DictReader(file)]
            set_metadata(session, [(slide, values) for slide, values in rows if slide], "sheet")
