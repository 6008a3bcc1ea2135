"""Folders of slide files, and a plain view of what an archive has made of them."""

import io
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import openpyxl
from sqlalchemy import select

from parfocal.archive.slides import SlideView
from parfocal.db.tables import Slide
from parfocal.metadata.sheets.loading import WHOLE_ARCHIVE, load_sheet
from parfocal.metadata.sheets.reading import Options, read_sheet
from parfocal.slides.synthetic import synthetic_image, write_svs

_sizes = count(1)


@cache
def slide_bytes(seed, mpp=0.5):
    with tempfile.TemporaryDirectory() as folder:
        write_svs(Path(folder, "a.svs"), synthetic_image(seed, None, 720, 0.5), mpp)
        return Path(folder, "a.svs").read_bytes()


def put(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put_stubs(folder, *names):
    """Files that can be registered but not indexed, each of another size."""
    for name in names:
        put(folder, name, b"x" * next(_sizes))
    return folder


def workbook(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def _add_second_table(sheet):
    second = sheet.parent.create_sheet("Later")
    second.append(["slide", "site"])
    second.append(["A2", "Skin"])


TWO_TABLES = workbook([["slide", "site"], ["A1", "Lung"]], _add_second_table)


def load(archive, text, scope=WHOLE_ARCHIVE, options=None, **how):
    path = put(archive.settings.scratch, "sheet.csv", text)
    return load_sheet(archive, read_sheet(path, options or Options(), archive.settings), scope, **how)


def slides(archive):
    """By relative path."""
    with archive.read() as session:
        return {each.relative_path or each.name: SlideView.of(each) for each in session.scalars(select(Slide))}


def column(archive, field):
    return {path: getattr(slide, field) for path, slide in slides(archive).items()}


def errors(archive):
    return {path: error.code for path, error in column(archive, "error").items() if error}
