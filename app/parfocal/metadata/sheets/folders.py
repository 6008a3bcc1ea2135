"""Sheets that come with folders of slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from parfocal.archive.handle import Archive
from parfocal.archive.roots import resolved
from parfocal.errors import ParfocalError
from parfocal.file_names import storable
from parfocal.metadata.sheets.loading import load_sheet
from parfocal.metadata.sheets.names import FolderScope
from parfocal.metadata.sheets.reading import Options, Sheet, read_sheet
from parfocal.metadata.sheets.report import SheetReport
from parfocal.settings import Settings

FOLDER_SHEET = "metadata.csv"


@dataclass(frozen=True)
class FolderSheet:
    path: Path
    sheet: Sheet
    scope: FolderScope
    unasked: bool

    def load(self, archive: Archive, *, before_scan: bool = False) -> SheetReport:
        return load_sheet(archive, self.sheet, self.scope, before_scan=before_scan, unasked=self.unasked)


def read_sheets(
    settings: Settings,
    paths: Sequence[Path],
    named: Path | None = None,
    options: Options | None = None,
    *,
    skip_bad_rows: bool = False,
) -> list[FolderSheet]:
    """Each folder's own sheet, which names slides there only, then the named one, which the options are for."""
    paths, named = [resolved(path) for path in paths], named and resolved(named)
    scopes = {
        path / FOLDER_SHEET: FolderScope(frozenset({storable(path)}), confined=True)
        for path in paths
        if (path / FOLDER_SHEET).is_file()
    }
    if named is not None and named not in scopes:
        scopes[named] = FolderScope(frozenset(map(storable, paths)))
    sheets = []
    for path, scope in scopes.items():
        try:
            sheet = read_sheet(path, options if options and named in (None, path) else Options(), settings)
            if not skip_bad_rows:
                sheet.refuse_faults()
        except ParfocalError as error:
            raise type(error)(error.code, f"{storable(path)}: {error.message}") from None
        sheets.append(FolderSheet(path, sheet, scope, unasked=path != named))
    return sheets
