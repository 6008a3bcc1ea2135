import errno
import json
import shutil
import tracemalloc
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import select, text

from parfocal.db.base import new_id
from parfocal.db.tables import Job, Slide
from parfocal.deletion.deleting import delete_slide
from parfocal.errors import Conflict, InvalidInput
from parfocal.jobs.leases import claim
from parfocal.operations.backup import back_up
from parfocal.operations.restore import restore
from parfocal.settings import Settings
from tests.support.archives import add_bags, client_for, features_near, run_jobs
from tests.support.encoders import tiny_recipe
from tests.support.operations import add_labelled, all_rows, command, put_case, rankings, small_slide


def ignore(_):
    pass


@pytest.fixture
def open_empty(open_archive, request, tmp_path):
    def open_one(kind, name="restored", **settings):
        url = request.getfixturevalue("postgres").new_database() if kind == "postgres" else None
        return open_archive(home=tmp_path / name, database_url=url, **settings)

    return open_one


@pytest.fixture
def backup(open_archive, tmp_path):
    archive = open_archive()
    add_labelled(archive, 6)
    (archive.settings.home / "notes.txt").write_text("kept")
    return back_up(archive, tmp_path / "backup.zip", ignore)[0]


@pytest.mark.parametrize(
    ("source", "target"),
    [("sqlite", "sqlite"), ("sqlite", "postgres"), ("postgres", "postgres"), ("postgres", "sqlite")],
)
def test_backup_wipe_and_restore_give_the_same_archive(open_empty, tmp_path, recipe, source, target):
    archive = open_empty(source, "home", recipe=recipe, archive_roots=[tmp_path / "share"])
    client = client_for(archive)
    for seed in range(6):
        file = small_slide(tmp_path / "share" / f"Nière {seed}.svs", seed)
        labels = {"patient": f"00{seed}", "diagnosis": f"Kind {seed % 2}"}
        if seed % 2:
            client.post("/slides", files={"file": (file.name, file.read_bytes())}, data=labels).raise_for_status()
        else:
            client.post("/slides", json={"path": str(file), **labels}).raise_for_status()
    put_case(client, "S26-1", patient="001", site="Kidney").raise_for_status()
    run_jobs(archive)
    (archive.settings.home / "models").mkdir()
    (archive.settings.home / "models" / "weights.bin").write_bytes(b"\x00\n\xff")
    expected = rankings(archive)

    written = command(archive, "backup", tmp_path, "--json")
    rows = all_rows(archive)
    shutil.rmtree(archive.settings.home)
    restored = open_empty(target, "home", recipe=recipe)
    assert command(restored, "restore", written["path"], "--json")["slides"] == 6

    differing = {name for name, found in all_rows(restored).items() if found != rows[name]}
    assert differing <= {"state", "audit", "workers"}
    assert all_rows(restored)["audit"][: len(rows["audit"])] == rows["audit"] != []
    assert rankings(restored) == expected
    assert (restored.settings.home / "models" / "weights.bin").read_bytes() == b"\x00\n\xff"
    assert command(restored, "verify", "--deep", "--json")["findings"][0]["code"] == "consistent"

    # The old key still works, and new rows get keys of their own.
    again = client_for(restored)
    again.headers["Authorization"] = client.headers["Authorization"]
    added = again.post("/slides", files={"file": ("new.svs", small_slide(tmp_path / "new.svs", 9).read_bytes())})
    run_jobs(restored)
    assert again.post("/search", json={"slide_id": added.json()["slide"]["id"]}).json()["hits"]
    assert again.get("/audit").status_code == 200


def test_a_backup_is_one_moment_while_writers_go_on(archive, open_empty, tmp_path):
    add_labelled(archive, 4)
    with archive.write() as session:
        first, *_, last = session.scalars(select(Slide).order_by(Slide.key))
        first.duplicate_of_key = last.key
    running = claim(archive.database, "bulk", 60)
    expected, added = rankings(archive), []

    def write_meanwhile(_):
        added.append(add_bags(archive, f"later-{len(added)}", features_near(0, 99)))

    back_up(archive, tmp_path / "backup.zip", write_meanwhile)
    restored = open_empty("postgres")
    restore(restored, tmp_path / "backup.zip", ignore)
    assert len(added) > 3
    assert rankings(restored) == expected
    with restored.read() as session:
        assert session.get(Slide, first.key).duplicate_of_key == last.key
        assert session.scalar(select(Job.status).filter_by(id=running.job_id)) == "queued"


def test_backup_and_restore_stream(open_empty, tmp_path):
    archive, restored = open_empty("postgres", "home"), open_empty("sqlite")
    bag = np.random.default_rng(0).normal(size=(1000, 160))
    for number in range(150):
        add_bags(archive, f"slide-{number}", {20: bag})
    tracemalloc.start()
    try:
        path, _ = back_up(archive, tmp_path / "backup.zip", ignore)
        restore(restored, path, ignore)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 2


@pytest.mark.parametrize("damage", ["cut short", "a flipped bit", "not a backup"])
def test_a_damaged_backup_restores_nothing(backup, open_empty, damage):
    data = bytearray(backup.read_bytes())
    with zipfile.ZipFile(backup) as bundle:
        bags = bundle.getinfo("tables/bags")
    data[bags.header_offset + bags.file_size // 2] ^= 1
    backup.write_bytes({"cut short": data[:-100], "a flipped bit": data, "not a backup": b"hello"}[damage])
    archive = open_empty("sqlite")
    before = all_rows(archive)
    with pytest.raises(InvalidInput, match="damaged"):
        restore(archive, backup, ignore)
    assert all_rows(archive) == before
    assert not (archive.settings.home / "notes.txt").exists()


def test_restore_and_backup_overwrite_nothing(backup, open_empty):
    archive = open_empty("sqlite")
    add_labelled(archive, 1)
    before, size = all_rows(archive), backup.stat().st_size
    assert command(archive, "restore", backup, status=2).code == "archive_not_empty"
    assert command(archive, "backup", backup, status=2).code == "backup_exists"
    assert command(archive, "backup", archive.settings.home, status=2).code == "bad_target"
    assert (all_rows(archive), backup.stat().st_size) == (before, size)
    assert backup.stat().st_mode & 0o077 == 0


def test_a_folder_that_is_not_there_yet_is_not_taken_for_the_backups_name(archive, tmp_path):
    assert back_up(archive, tmp_path / "nightly", ignore)[0].parent == tmp_path / "nightly"


@pytest.mark.parametrize("words", [["backup", "nightly"], ["verify"]])
def test_a_mistaken_home_is_not_reported_as_sound(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    elsewhere = SimpleNamespace(settings=Settings(home=tmp_path / "typo"))
    assert command(elsewhere, *words, status=2).code == "no_archive"
    assert not any(tmp_path.iterdir())


def test_a_full_disk_leaves_no_half_backup(open_archive, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert command(open_archive(), "backup", tmp_path / "out" / "backup.zip", status=2).code == "disk_full"
    assert list((tmp_path / "out").iterdir()) == []


def test_what_a_newer_version_wrote_is_refused_untouched(archive, open_archive, backup, tmp_path):
    with zipfile.ZipFile(backup) as bundle, zipfile.ZipFile(tmp_path / "newer.zip", "w") as newer:
        newer.writestr("manifest.json", json.dumps(json.loads(bundle.read("manifest.json")) | {"schema_revision": "9"}))
    assert command(archive, "restore", tmp_path / "newer.zip", status=2).code == "backup_too_new"

    with archive.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    before = all_rows(archive)
    with pytest.raises(Conflict, match="newer"):
        open_archive(database_url=archive.settings.database_url)
    assert command(archive, "doctor", "--json", status=1)["findings"][-1]["code"] == "archive_too_new"
    assert all_rows(archive) == before


def test_downloaded_weights_stay_out_of_a_backup(open_archive, tmp_path):
    archive = open_archive()
    for folder in ("cache", "models"):
        (archive.settings.home / folder).mkdir()
        (archive.settings.home / folder / "weights").write_bytes(b"1")
    path, _ = back_up(archive, tmp_path / "backup.zip", lambda _: None)
    assert [name for name in zipfile.ZipFile(path).namelist() if name.startswith("files/")] == ["files/models/weights"]


def add_uploads(archive, tmp_path):
    client = client_for(archive)
    files = (small_slide(tmp_path / f"{seed}.svs", seed) for seed in range(2))
    return [client.post("/slides", files={"file": (f.name, f.read_bytes())}).json()["slide"]["id"] for f in files]


@pytest.mark.parametrize("held", ["uploads", "a trained model"])
def test_on_postgres_a_home_that_is_not_the_archives_gives_no_backup(open_empty, tmp_path, held):
    if held == "uploads":
        add_uploads(archive := open_empty("postgres", "home"), tmp_path)
    else:
        archive = open_empty("postgres", "home", recipe=tiny_recipe(tmp_path / "home" / "models" / new_id()))
    elsewhere = SimpleNamespace(settings=archive.settings.model_copy(update={"home": tmp_path / "default"}))
    refusal = command(elsewhere, "backup", tmp_path / "out", status=2)
    assert (refusal.code, list((tmp_path / "out").iterdir())) == ("wrong_home", [])
    assert "PARFOCAL_HOME" in refusal.message
    assert command(archive, "backup", tmp_path / "out", "--json")["files"] > 1


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"cut")])
def test_a_backup_that_lacks_a_file_is_written_and_is_no_success(archive, open_empty, tmp_path, damage):
    damage(archive.settings.uploads / add_uploads(archive, tmp_path)[0] / "0.svs")
    written = command(archive, "backup", tmp_path / "out", "--json", status=1)
    assert written["uploads_missing"] == 1
    assert command(open_empty("sqlite"), "restore", written["path"], "--json", status=1)["slides"] == 2


def test_a_slide_deleted_during_a_backup_is_not_missed(open_empty, tmp_path):
    archive = open_empty("postgres")
    ids = add_uploads(archive, tmp_path)

    def delete_meanwhile(_):
        if ids:
            delete_slide(archive, ids.pop())

    manifest = back_up(archive, tmp_path / "out", delete_meanwhile)[1]
    assert (manifest.slides, manifest.uploads_missing) == (2, 0)
