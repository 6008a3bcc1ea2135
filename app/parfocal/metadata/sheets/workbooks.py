"""A process that turns a workbook into text: `python -m parfocal.metadata.sheets.workbooks MAX_BYTES`.

calamine makes room for every cell up to a worksheet's last, however few are filled, and aborts its process if there is
none. A file need not state its extent, or state it truly, so only a process with limits of its own reads one safely.
"""

import io
import pickle
import re
import resource
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from functools import cache, reduce
from itertools import islice
from typing import Any, Literal

from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from parfocal.errors import InvalidInput, ParfocalError
from parfocal.metadata.sheets.cells import (
    MAX_WORKBOOK_CELLS,
    DateText,
    Rows,
    UnpaddedText,
    Worksheets,
    too_many_bytes,
    too_many_cells,
)

# How each kind of workbook states a format that shows 42 as 00042.
_XLSX_PADDING = re.compile(rb'formatCode="0{2,}"')
_XLS_PADDING = re.compile(rb"\x1e\x04.\x00.{3}\x00(\x0000|\x010\x000\x00)", re.DOTALL)
_ODS_PADDING = re.compile(rb'min-integer-digits="([2-9]|\d\d)"')
_ODS_MERGED_DOWN = re.compile(rb'number-rows-spanned="([2-9]|\d\d+)"')
_LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_EXACT_DIGITS = 15
_CELL_BYTES, _OTHER_BYTES, _BYTES_PER_BYTE = 32, 512 * 1024**2, 12
_LEAST_SECONDS, _BYTES_PER_SECOND = 60, 1024**2 // 2
_ROWS_AT_ONCE = 200
_DAMAGED = InvalidInput(
    "bad_sheet", "This workbook is damaged or has a password. Save it again without one, or as CSV UTF-8."
)


def main() -> None:
    """Takes the file on standard input, and gives its worksheets or an error on standard output."""
    answer: Worksheets | ParfocalError
    try:
        answer = _worksheets(sys.stdin.buffer.read(), int(sys.argv[1]))
    except ParfocalError as error:
        answer = error
    except BaseException as error:  # Each library has its own for a damaged file, and a panic in Rust is no Exception.
        answer = too_many_cells() if isinstance(error, MemoryError) or "limit exceeded" in str(error) else _DAMAGED
    pickle.dump(answer, sys.stdout.buffer)


def _worksheets(data: bytes, max_bytes: int) -> Worksheets:
    _limit_process(_unpacked_bytes(data, max_bytes))
    padding, workbook = _padding_of(data), CalamineWorkbook.from_filelike(io.BytesIO(data))
    worksheets: Worksheets = {}
    cells = size_bytes = 0
    for name in [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]:
        try:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges or []
        except MergedCellsNotSupported:
            sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
        if sheet.end:
            if (cells := cells + (sheet.end[0] + 1) * (sheet.end[1] + 1)) > MAX_WORKBOOK_CELLS:
                raise too_many_cells()
            rows = _shown(_padded(data, name) if padding == "readable" else _plain(sheet, padding == "lost"), merged)
            while batch := list(islice(rows, _ROWS_AT_ONCE)):
                worksheets.setdefault(name, []).append(pickled := pickle.dumps(batch))
                if (size_bytes := size_bytes + len(pickled)) > max_bytes:
                    raise too_many_bytes(max_bytes)
        del sheet  # Before the next is loaded.
    return worksheets


def _limit_process(size_bytes: int) -> None:
    limits = {
        resource.RLIMIT_DATA: MAX_WORKBOOK_CELLS * _CELL_BYTES + _OTHER_BYTES + size_bytes * _BYTES_PER_BYTE,
        resource.RLIMIT_CPU: _LEAST_SECONDS + size_bytes // _BYTES_PER_SECOND,
        resource.RLIMIT_CORE: 0,  # It would hold the sheet.
    }
    for kind, limit in limits.items():
        with suppress(ValueError):  # The process already has a lower one.
            resource.setrlimit(kind, (limit, limit))


def _unpacked_bytes(data: bytes, max_bytes: int) -> int:
    """Refuses at once a workbook that admits to being too large."""
    if not data.startswith(b"PK"):
        return len(data)
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        if (size_bytes := sum(member.file_size for member in package.infolist())) > max_bytes:
            raise too_many_bytes(max_bytes)
        cells = 0
        for name in package.namelist():
            with package.open(name) as member:
                last = _LAST_CELL.search(member.read(4096))
            cells += reduce(lambda n, letter: 26 * n + letter - 64, last[1], 0) * int(last[2]) if last else 0
            if last and cells > MAX_WORKBOOK_CELLS:
                raise too_many_cells(f"A worksheet reaches to cell {(last[1] + last[2]).decode()}. ")
    return size_bytes


def _padding_of(data: bytes) -> Literal["readable", "lost"] | None:
    """What becomes of the workbook's leading zeros, if it shows any."""
    if not data.startswith(b"PK"):
        return "lost" if _XLS_PADDING.search(data) else None
    with zipfile.ZipFile(io.BytesIO(data)) as package:

        def holds(pattern: re.Pattern[bytes], *names: str) -> bool:
            return any(pattern.search(package.read(name)) for name in names if name in package.namelist())

        if holds(_ODS_MERGED_DOWN, "content.xml"):
            raise InvalidInput(
                "bad_sheet", "Cells merged down several rows cannot be read from .ods. Save it as .xlsx."
            )
        if holds(_XLSX_PADDING, "xl/styles.xml"):
            return "readable"
        return "lost" if holds(_ODS_PADDING, "content.xml", "styles.xml") else None


def _shown(rows: Iterator[list[object]], merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> Rows:
    merged_down: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in merged:
        merged_down.setdefault(top, []).append((column, bottom))
    spanning: list[tuple[int, int, str]] = []
    for index, values in enumerate(rows):
        cells = [value if isinstance(value, str) else _as_text(value) for value in values]
        spanning += [
            (column, bottom, cells[column]) for column, bottom in merged_down.get(index, ()) if column < len(cells)
        ]
        spanning = [each for each in spanning if each[1] >= index]
        for column, _, text in spanning:
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text
        while cells and not cells[-1]:
            cells.pop()
        yield index + 1, cells


def _plain(sheet: Any, zeros_lost: bool) -> Iterator[list[object]]:
    for row in sheet.iter_rows():
        if row.count("") == len(row):  # Far quicker than a look at each cell, of which a stray one makes millions.
            yield []
            continue
        values = [UnpaddedText(_as_text(v)) if type(v) in (int, float) else v for v in row] if zeros_lost else row
        yield [""] * sheet.start[1] + values


def _padded(data: bytes, worksheet: str) -> Iterator[list[object]]:
    """openpyxl is several times slower than calamine, but knows the cells' formats."""

    def value(cell: Any) -> object:
        if type(cell.value) is int and not cell.number_format.strip("0"):
            return _as_text(cell.value).zfill(len(cell.number_format))
        return cell.value

    sheet = _with_formats(data)[worksheet]
    sheet.reset_dimensions()  # It would pad every row to the stated extent, and drop what lies beyond.
    for row in sheet.iter_rows(min_row=1):
        yield [value(cell) for cell in row]


@cache
def _with_formats(data: bytes) -> Any:
    from openpyxl import load_workbook

    return load_workbook(io.BytesIO(data), read_only=True, data_only=True)


def _as_text(value: object) -> str:
    if isinstance(value, date | time | timedelta):
        return DateText(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.{_EXACT_DIGITS}G}"
    return "" if value is None else str(value)


if __name__ == "__main__":
    main()
