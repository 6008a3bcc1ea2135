"""The cells of a CSV or TSV file or of a workbook, as the text that a person sees in them."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, Literal

from parfocal.errors import InvalidInput, TooLarge

MAX_WORKSHEET_CELLS = 40_000_000

_SEPARATORS = ",;\t|"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MARKUP = re.compile(r"\s*(<(!doctype|\?xml|html|head|meta|style|body|table)\b|MIME-Version:)", re.IGNORECASE)
# How each kind of workbook states a format that shows 42 as 00042.
_XLSX_PADDING = re.compile(rb'formatCode="0{2,}"')
_XLS_PADDING = re.compile(rb"\x1e\x04.\x00.{3}\x00(\x0000|\x010\x000\x00)", re.DOTALL)
_ODS_PADDING = re.compile(rb'min-integer-digits="([2-9]|\d\d)"')
_ODS_MERGED_DOWN = re.compile(rb'number-rows-spanned="([2-9]|\d\d+)"')
_LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_EXACT_DIGITS = 15

Rows = Iterator[tuple[int, list[str]]]
"""Numbered as a spreadsheet numbers them."""


class DateText(str):
    """A date cell, which is what Excel makes of an identifier such as 24-1."""


class UnpaddedText(str):
    """A number that its workbook may show with leading zeros, which cannot be read from that kind of file."""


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
    if _MARKUP.match(text):
        raise InvalidInput(
            "bad_sheet",
            "The sheet is a web page or XML, as some systems export under the name .xls. "
            'Open it in Excel, and save it as .xlsx or "CSV UTF-8".',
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

    def worksheet(name: str) -> Grid | None:
        try:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges or []
        except MergedCellsNotSupported:
            sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
        values = partial(_padded, data, name) if padding == "readable" else partial(_plain, sheet, padding == "lost")
        return Grid(partial(_shown, values, merged), name) if sheet.start else None

    try:
        padding = _inspect(data, max_bytes)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [worksheet(each.name) for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError, RuntimeError, EOFError) as error:
        raise InvalidInput(
            "bad_sheet", "This workbook is damaged or has a password. Save it again without one, or as CSV UTF-8."
        ) from error
    return [sheet for sheet in sheets if sheet]


def _inspect(data: bytes, max_bytes: int) -> Literal["readable", "lost"] | None:
    """Refuses a workbook that cannot be read safely. Says what becomes of its leading zeros, if it shows any."""
    if not data.startswith(b"PK"):
        return "lost" if _XLS_PADDING.search(data) else None
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        _check_size(package, max_bytes)

        def holds(pattern: re.Pattern[bytes], *names: str) -> bool:
            return any(pattern.search(package.read(name)) for name in names if name in package.namelist())

        if holds(_ODS_MERGED_DOWN, "content.xml"):
            raise InvalidInput(
                "bad_sheet", "Cells merged down several rows cannot be read from .ods. Save it as .xlsx."
            )
        if holds(_XLSX_PADDING, "xl/styles.xml"):
            return "readable"
        return "lost" if holds(_ODS_PADDING, "content.xml", "styles.xml") else None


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


def _shown(rows: Callable[[], Iterator[list[object]]], merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> Rows:
    merged_down: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in merged:
        merged_down.setdefault(top, []).append((column, bottom))
    spanning: list[tuple[int, int, str]] = []
    for index, values in enumerate(rows()):
        cells = [value if isinstance(value, str) else _as_text(value) for value in values]
        spanning += [
            (column, bottom, cells[column]) for column, bottom in merged_down.get(index, ()) if column < len(cells)
        ]
        spanning = [each for each in spanning if each[1] >= index]
        for column, _, text in spanning:
            cells[column : column + 1] = [text]
        yield index + 1, cells


def _plain(sheet: Any, zeros_lost: bool) -> Iterator[list[object]]:
    for row in sheet.iter_rows():
        values = [UnpaddedText(_as_text(v)) if type(v) in (int, float) else v for v in row] if zeros_lost else row
        yield [""] * sheet.start[1] + values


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
