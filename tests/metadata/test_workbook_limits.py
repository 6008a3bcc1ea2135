"""A small workbook that spans a vast area costs the process that asked for it no memory."""

import io
import re
import zipfile

import psutil
import pytest

from parfocal.errors import TooLarge
from parfocal.metadata.sheets.reading import Options, read_sheet
from parfocal.settings import Settings
from tests.support.shares import put, workbook

TABLE = [["slide", "patient"], ["A1", 7]]


def with_far_cells(tabs, corner):
    def add(sheet):
        for _ in range(tabs):
            tab = sheet.parent.create_sheet()
            tab["A1"] = tab[corner] = "x"

    return workbook(TABLE, add)


def understated(data):
    """Its worksheets claim to have one cell."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(saved := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb'dimension ref="[^"]*"', b'dimension ref="A1:A1"', old.read(name)))
    return saved.getvalue()


def read(tmp_path, data):
    return read_sheet(put(tmp_path, "sheet.xlsx", data), Options(), Settings(home=tmp_path))


@pytest.mark.parametrize(
    "data",
    [
        with_far_cells(12, "XFD2400"),
        understated(with_far_cells(12, "XFD2400")),
        understated(with_far_cells(1, "XFD1048576")),
    ],
    ids=["twelve tabs", "twelve tabs that do not say so", "the last cell there is"],
)
def test_a_vast_workbook_is_refused(tmp_path, data):
    with pytest.raises(TooLarge, match="40,000,000 cells"):
        read(tmp_path, data)


def test_a_stray_cell_below_the_limit_does_no_harm(tmp_path):
    data, before = with_far_cells(1, "XFD1200"), psutil.Process().memory_info().rss
    sheet = read(tmp_path, data)
    assert [(entry.detail, entry.patient) for entry in sheet.entries] == [("A1", "7")]
    assert psutil.Process().memory_info().rss - before < 100 * 1024**2


def test_an_understated_extent_loses_no_row_where_formats_are_read(tmp_path):
    data = workbook(TABLE, lambda sheet: setattr(sheet["B2"], "number_format", "000"))
    assert [entry.patient for entry in read(tmp_path, understated(data)).entries] == ["007"]
