import hashlib
import os
import shutil
import subprocess
import sys
import zipfile

import pydicom
import pytest

from parfocal.errors import ParfocalError, SlideError
from parfocal.slides.discovery import Skipped, SlideFile, discover, fingerprint, slide_file
from parfocal.slides.reader import open_slide
from parfocal.slides.zips import unpack
from tests.support.slides import write_dicom_series


def create(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def sorted_out(folder):
    found = list(discover(folder))
    slides = {each.name: each for each in found if isinstance(each, SlideFile)}
    return slides, {each.path.name: each.reason for each in found if isinstance(each, Skipped)}


def test_every_file_is_a_slide_a_companion_or_reported(tmp_path):
    create(tmp_path, "b.SVS", "a.ndpi", "deep/er/c.ome.tif", "._b.SVS", "notes.txt", "p.isyntax", "README")
    create(tmp_path, "m.mrxs", "m/Slidedat.ini", "m/Data0000.dat", "m/Thumbs.db", "v.jpg", "v(1,0).jpg", "v.opt")
    (tmp_path / "v.vms").write_text("[V]\r\nImageFile=v.jpg\r\nImageFile(1,0)=v(1,0).jpg\r\nOptimisationFile=v.opt\r\n")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    (tmp_path / "dangling.svs").symlink_to(tmp_path / "nowhere")
    (tmp_path / "self.svs").symlink_to(tmp_path / "self.svs")
    os.mkfifo(tmp_path / "pipe.svs")

    slides, skipped = sorted_out(tmp_path)
    assert list(slides) == ["a.ndpi", "b.SVS", "m.mrxs", "v.vms", "c.ome.tif"]
    assert [len(slides[name].members) for name in ("m.mrxs", "v.vms")] == [3, 4]
    assert slides["m.mrxs"].size_bytes == len("m.mrxs" + "m/Slidedat.ini" + "m/Data0000.dat")
    assert set(skipped) == {
        "._b.SVS",
        "notes.txt",
        "p.isyntax",
        "README",
        "loop",
        "dangling.svs",
        "self.svs",
        "pipe.svs",
    }
    assert "exported" in skipped["p.isyntax"]


def test_a_folder_that_cannot_be_listed_is_reported_and_the_rest_found(tmp_path, monkeypatch):
    create(tmp_path, "closed/a.svs", "open/b.svs")
    scandir = os.scandir

    def guarded(path):
        if path.name == "closed":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patched:
        patched.setattr(os, "scandir", guarded)
        slides, skipped = sorted_out(tmp_path)
    assert (list(slides), skipped) == (["b.svs"], {"closed": "it cannot be read (Permission denied)"})
    with pytest.raises(FileNotFoundError):
        list(discover(tmp_path / "unmounted"))


def test_dicom_files_group_by_series_whatever_their_names(tmp_path, drawn):
    write_dicom_series(tmp_path, drawn[:512, :512])
    write_dicom_series(tmp_path, drawn[:600, :600], suffix="")
    scan = pydicom.dcmread(next(tmp_path.glob("*.dcm")))
    scan.SOPClassUID = pydicom.uid.CTImageStorage
    scan.SeriesInstanceUID = pydicom.uid.generate_uid()
    scan.save_as(tmp_path / "ct.dcm")
    create(tmp_path, "broken.dcm")

    slides, skipped = sorted_out(tmp_path)
    assert list(skipped) == ["ct.dcm"]
    assert slides.pop("broken.dcm").members == (tmp_path / "broken.dcm",)
    widths = set()
    for series in slides.values():
        assert [slide_file(member) for member in series.members] == [series, series]
        with open_slide(series.path) as slide:
            widths.add(slide.width)
    assert widths == {512, 600}
    with pytest.raises(SlideError, match="more than one"):
        slide_file(tmp_path)


def test_a_fingerprint_follows_content_alone(tmp_path):
    create(tmp_path, "a.svs", "m.mrxs", "m/Slidedat.ini", "m/Data0000.dat")
    assert fingerprint(slide_file(tmp_path / "a.svs")) == hashlib.sha256(b"a.svs").hexdigest()
    shutil.copy(tmp_path / "m.mrxs", tmp_path / "z.mrxs")
    shutil.copytree(tmp_path / "m", tmp_path / "z")
    original = fingerprint(slide_file(tmp_path / "m.mrxs"))
    assert fingerprint(slide_file(tmp_path / "z.mrxs")) == original
    (tmp_path / "z/Data0000.dat").write_text("rescanned")
    assert fingerprint(slide_file(tmp_path / "z.mrxs")) != original


def test_a_long_fingerprint_reports_progress(tmp_path):
    (tmp_path / "a.svs").write_bytes(bytes(9 * 2**20))
    calls = []
    fingerprint(slide_file(tmp_path / "a.svs"), lambda: calls.append(1))
    assert len(calls) == 3


def test_discovery_loads_no_image_library():
    heavy = "{'cv2', 'numpy', 'openslide', 'pydicom', 'tifffile'}"
    script = f"import sys, parfocal.slides.zips; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def zipped(path, names, size=10):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, bytes(size))
    return path


def test_a_zip_keeps_only_its_slide(tmp_path):
    names = ["case\\m.mrxs", "case\\m\\Slidedat.ini", "case/report.pdf", "__MACOSX/case/._m.mrxs", "case/"]
    slide = unpack(zipped(tmp_path / "a.zip", names), tmp_path / "out", 1000)
    assert slide.path == tmp_path / "out/case/m.mrxs"
    assert {path for path in (tmp_path / "out").rglob("*") if path.is_file()} == set(slide.members)


@pytest.mark.parametrize(
    ("names", "size", "code"),
    [
        (["../a.svs"], 10, "unreadable"),
        (["C:\\a.svs"], 10, "unreadable"),
        (["a.svs", "a.svs/b"], 10, "unreadable"),
        (["a.svs"], 5000, "too_large"),
        (["a.svs", "b.svs"], 10, "unsupported_format"),
        (["notes.txt"], 10, "unsupported_format"),
    ],
)
def test_a_refused_zip_leaves_nothing(tmp_path, names, size, code):
    with pytest.raises(ParfocalError) as raised:
        unpack(zipped(tmp_path / "a.zip", names, size), tmp_path / "out", 1000)
    assert raised.value.code == code
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_a_zip_cut_short_says_so(tmp_path):
    path = zipped(tmp_path / "a.zip", ["a.svs"])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SlideError, match="cut short"):
        unpack(path, tmp_path / "out", 1000)
