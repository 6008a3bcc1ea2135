"""Real files through the real indexing job."""

import csv
import shutil
import subprocess
import sys

import pytest

from parfocal.slides.discovery import SlideFile, discover
from parfocal.slides.synthetic import write_svs
from tests.support.archives import client_for, run_jobs
from tests.support.slides import corrupt_tiles, write_vast_flat_svs


@pytest.fixture
def index(open_archive, recipe, tmp_path, request):
    """Adds a slide, runs its job and returns it as REST shows it. `edit` is patched in afterwards."""
    roots = [tmp_path, *([request.getfixturevalue("test_data")] if "test_data" in request.fixturenames else [])]
    archive = open_archive(recipe=recipe, archive_roots=roots)
    client = client_for(archive)

    def run(path, upload=False, **edit):
        body = {"files": {"file": (path.name, path.read_bytes())}} if upload else {"json": {"path": str(path)}}
        address = f"/slides/{client.post('/slides', **body).raise_for_status().json()['slide']['id']}"
        run_jobs(archive)
        if edit:
            client.patch(address, json=edit).raise_for_status()
            run_jobs(archive)
        return client.get(address).json()

    return run


def outcome(slide):
    return slide["error"]["code"] if slide["error"] else slide["status"]


def test_every_format_has_its_expected_outcome(test_data, index):
    folder = test_data / "formats"
    with (folder / "expected.csv").open(newline="") as file:
        expected = {row["file"]: row for row in csv.DictReader(file)}
    assert sorted(found.name for found in discover(folder) if isinstance(found, SlideFile)) == sorted(expected)
    for name, row in expected.items():
        slide = index(folder / name)
        assert outcome(slide) in row["outcome"].split("|"), name
        if row["mpp"]:
            assert slide["mpp"] == pytest.approx(float(row["mpp"]), abs=0.001)
            assert set(slide["patches"]) == ({"20", "10"} if "no 5x" in row["why"] else {"20", "10", "5"})
        if "ready once given 0.499" in row["why"]:
            assert outcome(index(folder / name, mpp=0.499)) == "ready"
    assert outcome(index(folder / "tcga-cr-7395-01a-01-ts1.svs", mpp=1.0)) == "ready"


def test_slides_of_several_files_are_uploaded_as_zips(test_data, index, tmp_path):
    series = shutil.make_archive(tmp_path / "series", "zip", test_data / "formats", "cmu1-series")
    uploaded = index(tmp_path / series, upload=True)
    assert (outcome(uploaded), uploaded["name"], uploaded["mpp"]) == ("ready", "cmu1-series", 0.499)

    shutil.copytree(test_data / "formats/Mirax2-Fluorescence-1", tmp_path / "mirax/a")
    shutil.copy(test_data / "formats/Mirax2-Fluorescence-1.mrxs", tmp_path / "mirax/a.mrxs")
    placeholder = index(tmp_path / shutil.make_archive(tmp_path / "mirax", "zip", tmp_path / "mirax"), upload=True)
    assert "Index.dat" in placeholder["error"]["message"]


@pytest.mark.parametrize("downsamples", [(1, 4, 16), (1,)])
def test_a_few_corrupt_tiles_are_counted_and_many_need_attention(index, tmp_path, drawn, downsamples):
    for name, tiles in (("few.svs", [0]), ("many.svs", range(16, 40))):
        write_svs(tmp_path / name, drawn, 0.5, downsamples)
        corrupt_tiles(tmp_path / name, tiles)
    few, many = index(tmp_path / "few.svs"), index(tmp_path / "many.svs")
    assert outcome(few) == "ready"
    assert 1 <= few["quality"]["unreadable_patches"] <= 4
    assert (many["status"], outcome(many)) == ("needs_attention", "corrupt_tiles")


def test_a_vast_slide_with_no_pyramid_takes_under_a_gigabyte_beyond_the_model(tmp_path, drawn, recipe):
    script = f"""
from pathlib import Path
from parfocal.settings import Settings
from parfocal_models.encoders import load_encoders
from parfocal_models.recipes import Sampling, resolve_recipe
from parfocal_workers.pipeline import process_slide
import psutil

Path("run").mkdir()
recipe = resolve_recipe({recipe!r}).model_copy(update={{"sampling": Sampling()}})
load_encoders(recipe)
before = psutil.Process().memory_info().rss
done = process_slide(Path("vast.svs"), recipe, Settings(home=Path.cwd()), lambda share: None)
peak = next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(sum(len(bag.features) for bag in done.bags.values()), peak - before)
"""
    write_vast_flat_svs(tmp_path / "vast.svs", drawn[400:, 400:])
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout
    patches, growth_bytes = map(int, output.split())
    print(f"{growth_bytes / 1e6:.0f} MB beyond the model")
    assert patches == 128 + 96 + 64
    assert growth_bytes < 1e9
