"""The cells of a CSV, TSV or Excel file, as the text that a person sees in them."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from parfocal.errors import InvalidInput, TooLarge

MAX_WORKSHEET_CELLS = 40_000_000

_SEPARATORS = ",;\t|"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PADDING_FORMAT = re.compile(rb'formatCode="0{2,}"')
"""Shows 42 as 00042."""
_LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_EXACT_DIGITS = 15

Rows = Iterator[tuple[int, list[str]]]
"""Numbered as a spreadsheet numbers them."""


class DateText(str):
    """A date cell, which is what Excel makes of an identifier such as 24-1."""


@dataclass(frozen=True)
class Grid:
    """One way of reading a file: a worksheet, or text split at one of the common separators."""

    rows: Callable[[], Rows]
    worksheet: str | None = None


def grids(path: Path, max_bytes: int) -> list[Grid]:
    if path.stat().st_size > max_bytes:
        raise _too_large(max_bytes)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidInput(
            "bad_sheet", f"The sheet cannot be read ({error.strerror}). Check its permissions."
        ) from None
    if data.startswith(_WORKBOOK_SIGNATURES):
        return _worksheets(data, max_bytes)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text[:8]:  # UTF-16 can pass for UTF-8.
        raise InvalidInput(
            "bad_encoding", 'The sheet is not UTF-8 text. Save it as "CSV UTF-8" or as an Excel workbook.'
        )
    return [Grid(partial(_split, text, separator)) for separator in _SEPARATORS]


def _split(text: str, separator: str) -> Rows:
    def reader(*, strict: bool) -> Any:
        return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)

    @cache
    def quotes_pair_up() -> bool:
        try:
            return all(True for _ in reader(strict=True))
        except csv.Error:
            return False

    # Read leniently, a space after a closing quote does no harm, but a lone quote swallows the rows after it.
    rows, number, line = reader(strict=False), 0, 0
    try:
        for cells in rows:
            if rows.line_num > line + 1 and not quotes_pair_up():
                raise csv.Error
            number, line = number + 1, rows.line_num
            yield number, cells
    except csv.Error:
        raise InvalidInput(
            "bad_sheet", f"Row {number + 1} opens a quotation mark that is not closed. Close or remove it."
        ) from None


def _worksheets(data: bytes, max_bytes: int) -> list[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    def worksheet(name: str) -> Any:
        with suppress(MergedCellsNotSupported):
            return workbook.get_sheet_by_name(name, load_merged_cells=True)
        return workbook.get_sheet_by_name(name, load_merged_cells=False)

    try:
        padded = False
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as package:
                _check_size(package, max_bytes)
                padded = "xl/styles.xml" in package.namelist() and bool(
                    _PADDING_FORMAT.search(package.read("xl/styles.xml"))
                )
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [worksheet(each.name) for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError, RuntimeError, EOFError) as error:
        raise InvalidInput(
            "bad_sheet", "This workbook is damaged or has a password. Save it again without one, or as CSV UTF-8."
        ) from error
    return [Grid(partial(_shown, sheet, data if padded else None), sheet.name) for sheet in sheets if sheet.start]


def _check_size(package: zipfile.ZipFile, max_bytes: int) -> None:
    if sum(member.file_size for member in package.infolist()) > max_bytes:
        raise _too_large(max_bytes)
    for name in package.namelist():
        with package.open(name) as member:
            last = _LAST_CELL.search(member.read(4096))
        # calamine makes room for every cell up to the last, however few are filled.
        if last and reduce(lambda n, letter: 26 * n + letter - 64, last[1], 0) * int(last[2]) > MAX_WORKSHEET_CELLS:
            raise TooLarge(
                "sheet_too_large",
                f"A worksheet reaches to cell {(last[1] + last[2]).decode()}, past the limit of "
                f"{MAX_WORKSHEET_CELLS:,} cells. Delete its unused rows and columns, or save it as CSV UTF-8.",
            )


def _shown(sheet: Any, padded_workbook: bytes | None) -> Rows:
    filled = ([""] * sheet.start[1] + values for values in sheet.iter_rows())
    rows = filled if padded_workbook is None else _padded(padded_workbook, sheet.name)
    merged_down: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        merged_down.setdefault(top, []).append((column, bottom))
    spanning: list[tuple[int, int, str]] = []
    for index, values in enumerate(rows):
        cells = [value if type(value) is str else _as_text(value) for value in values]
        spanning += [
            (column, bottom, cells[column]) for column, bottom in merged_down.get(index, ()) if column < len(cells)
        ]
        spanning = [each for each in spanning if each[1] >= index]
        for column, _, text in spanning:
            cells[column : column + 1] = [text]
        yield index + 1, cells


def _padded(data: bytes, worksheet: str) -> Iterator[list[object]]:
    """openpyxl is several times slower than calamine, but knows the cells' formats."""
    from openpyxl import load_workbook

    def value(cell: Any) -> object:
        if type(cell.value) is int and not cell.number_format.strip("0"):
            return _as_text(cell.value).zfill(len(cell.number_format))
        return cell.value

    for row in load_workbook(io.BytesIO(data), read_only=True, data_only=True)[worksheet].iter_rows(min_row=1):
        yield [value(cell) for cell in row]


def _as_text(value: object) -> str:
    if isinstance(value, date | time | timedelta):
        return DateText(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.{_EXACT_DIGITS}G}"
    return "" if value is None else str(value)


def _too_large(max_bytes: int) -> TooLarge:
    return TooLarge(
        "sheet_too_large",
        f"The sheet holds more than {max_bytes:,} bytes. Split it, or raise PARFOCAL_MAX_SHEET_BYTES.",
    )
