"""Sheets that come with folders of slides."""

from collections.abc import Sequence
from pathlib import Path

from parfocal.archive.handle import Archive
from parfocal.archive.roots import resolved
from parfocal.errors import ParfocalError
from parfocal.file_names import storable
from parfocal.metadata.sheets.loading import load_sheet
from parfocal.metadata.sheets.names import FolderScope
from parfocal.metadata.sheets.reading import Options, Sheet, read_sheet
from parfocal.metadata.sheets.report import SheetReport

FOLDER_SHEET = "metadata.csv"


class Sheets:
    """Each folder's own sheet, which names slides there only, then the named one, which the options are for."""

    def __init__(
        self,
        archive: Archive,
        paths: Sequence[Path],
        named: Path | None = None,
        options: Options | None = None,
        *,
        skip_bad_rows: bool = False,
    ) -> None:
        paths, named = [resolved(path) for path in paths], named and resolved(named)
        self._archive, self._named = archive, named
        self._scopes = {
            path / FOLDER_SHEET: FolderScope(frozenset({storable(path)}), confined=True)
            for path in paths
            if (path / FOLDER_SHEET).is_file()
        }
        if named is not None and named not in self._scopes:
            self._scopes[named] = FolderScope(frozenset(map(storable, paths)))
        self.by_path: dict[Path, Sheet] = {}
        for path in self._scopes:
            try:
                self.by_path[path] = read_sheet(
                    path, options if options and named in (None, path) else Options(), archive.settings
                )
                if not skip_bad_rows:
                    self.by_path[path].refuse_faults()
            except ParfocalError as error:
                raise type(error)(error.code, f"{storable(path)}: {error.message}") from None

    def load(self, *, before_scan: bool = False) -> list[SheetReport]:
        """Call before a scan too, so that each slide has its scale by the time it is indexed."""
        return [
            load_sheet(self._archive, sheet, self._scopes[path], before_scan=before_scan, unasked=path != self._named)
            for path, sheet in self.by_path.items()
        ]
