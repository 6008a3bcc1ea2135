import shutil
import subprocess

import pytest

from parfocal.deletion.leftovers import finish_interrupted_deletions
from parfocal.ingest.folders.scanning import scan
from parfocal.search.index import Index
from tests.support.archives import add_bags, client_for, features_near, run_jobs
from tests.support.operations import all_rows, command, put_case, small_slide

SHEET = """slide,patient,accession,diagnosis
Zyx-referenced.svs,Zyx-0042,Zyx-S26-1,Tumour of Mrs Zyx
Zyx-not-scanned-yet.svs,Zyx-0042,Zyx-S26-2,Tumour of Mrs Zyx
other.svs,0043,S26-3,Oncocytoma
"""


@pytest.fixture
def share(tmp_path):
    for seed, name in enumerate(("Zyx-referenced", "other", "third")):
        small_slide(tmp_path / "share" / f"{name}.svs", seed)
    return tmp_path / "share"


@pytest.fixture
def archive(open_archive, database_url, recipe, share):
    return open_archive(database_url=database_url, recipe=recipe, archive_roots=[share])


def names(archive):
    return sorted(slide.name for slide in all_rows(archive)["slides"])


def rescanned(archive, share):
    scan(archive, share)
    run_jobs(archive)
    return names(archive)


def id_of(archive, name):
    return next(slide.id for slide in all_rows(archive)["slides"] if slide.name == name)


def test_a_deleted_patient_leaves_no_trace_and_stays_out(archive, share, tmp_path):
    client, sheet = client_for(archive), tmp_path / "sheet.csv"
    sheet.write_text(SHEET)
    shutil.copy(share / "Zyx-referenced.svs", share / "Zyx-the-copy.svs")
    upload = {"file": ("Zyx-uploaded.svs", small_slide(tmp_path / "upload.svs", 7).read_bytes())}
    client.post("/slides", files=upload, data={"accession": "Zyx-S26-1"}).raise_for_status()
    put_case(client, "Zyx-S26-9", patient="Zyx-0042", diagnosis="Seen by Zyx", status="final").raise_for_status()
    scan(archive, share)
    command(archive, "metadata", sheet)
    run_jobs(archive)
    query = {"slide_id": id_of(archive, "other.svs")}
    assert len(client.post("/search", json=query).json()["hits"]) == 3
    assert client.get("/cases/Zyx-S26-9").status_code == 200

    deleted = client.post("/deletions", json={"patient": "Zyx-0042"}).raise_for_status().json()

    assert len(deleted["slide_ids"]) == 3
    assert [hit["slide"]["name"] for hit in client.post("/search", json=query).json()["hits"]] == ["third.svs"]
    assert (share / "Zyx-referenced.svs").exists()
    assert list(archive.settings.uploads.glob("[!.]*")) == []
    assert all(len(Index.open(file.parent)) == 2 for file in archive.settings.snapshots.glob("*/*.snapshot"))
    rows = all_rows(archive)
    assert {len({row.slide_key for row in rows[table]}) for table in ("bags", "previews", "descriptors")} == {2}
    assert [table for table, found in rows.items() if "zyx" in str([tuple(row) for row in found]).lower()] == []
    home_files = [file for file in archive.settings.home.rglob("*") if file.is_file()]
    assert [file.name for file in home_files if b"Zyx-" in read_elsewhere(file)] == []

    (share / "Zyx-referenced.svs").rename(share / "renamed.svs")
    command(archive, "metadata", sheet, status=None)
    assert rescanned(archive, share) == rescanned(archive, share) == ["other.svs", "third.svs"]
    assert "Zyx" not in str([[tuple(row) for row in found] for found in all_rows(archive).values()])
    for refused in (
        put_case(client, "S27-1", patient="Zyx-0042"),
        client.post("/slides", json={"path": "renamed.svs"}),
        client.post("/slides", files=upload, data={"patient": "Zyx-0042"}),
    ):
        assert (refused.status_code, refused.json()["code"]) == (409, "patient_deleted")

    assert [each["id"] for each in client.get("/deletions?patient=Zyx-0042").json()["items"]] == [deleted["id"]]
    assert client.get("/deletions?patient=0043").json()["items"] == []
    command(archive, "deletions", "lift", deleted["id"])
    assert "renamed.svs" in rescanned(archive, share)
    assert client.delete(f"/deletions/{deleted['id']}").status_code == 404


def read_elsewhere(file):
    """Closing a database file in this process would drop SQLite's locks on it."""
    return subprocess.run(["cat", file], capture_output=True, check=True).stdout


def test_a_deleted_slide_comes_back_only_when_asked_for(archive, share):
    client = client_for(archive)
    rescanned(archive, share)
    for name in ("other.svs", "third.svs"):
        assert client.delete(f"/slides/{id_of(archive, name)}").status_code == 204
    assert rescanned(archive, share) == ["Zyx-referenced.svs"]
    assert [each["of_patient"] for each in command(archive, "deletions", "list", "--json")["items"]] == [False] * 2

    client.post("/slides", json={"path": "other.svs"}).raise_for_status()
    client.post("/slides", files={"file": ("again.svs", (share / "third.svs").read_bytes())}).raise_for_status()
    run_jobs(archive)
    assert [slide.status for slide in all_rows(archive)["slides"]] == ["ready"] * 3


def test_a_new_scan_saved_over_a_deleted_one_is_taken_in(archive, share):
    rescanned(archive, share)
    assert command(archive, "delete", "slide", "other", status=2).code == "not_confirmed"
    command(archive, "delete", "slide", "other", "--yes")
    small_slide(share / "other.svs", 11)
    assert "other.svs" in rescanned(archive, share)


def test_deleting_a_copy_leaves_its_original(archive, share):
    rescanned(archive, share)
    shutil.copy(share / "other.svs", share / "copy.svs")
    rescanned(archive, share)
    command(archive, "delete", "slide", "copy", "--yes")
    (share / "other.svs").rename(share / "moved.svs")
    assert rescanned(archive, share) == ["Zyx-referenced.svs", "moved.svs", "third.svs"]


def test_namesakes_of_other_issuers_are_spared(open_archive, database_url):
    archive = open_archive(database_url=database_url)
    for name, identity in {
        "north": {"patient": "7", "issuer": "North", "accession": "shared"},
        "south": {"patient": "7", "issuer": "South", "accession": "shared"},
        "whose": {"patient": "7"},
        "unnamed": {"accession": "shared"},
    }.items():
        add_bags(archive, name, features_near(0, len(name)), **identity)
    assert command(archive, "delete", "patient", "7", "--yes", status=2).code == "ambiguous_patient"
    assert command(archive, "delete", "patient", "8", "--yes", status=2).code == "patient_not_found"
    command(archive, "delete", "patient", "7", "--issuer", "North", "--yes")
    assert names(archive) == ["south", "unnamed"]

    client = client_for(archive)
    assert put_case(client, "1", patient="7", issuer="South").is_success
    assert put_case(client, "2", patient="7", issuer="North").status_code == 409


def test_an_interrupted_deletion_is_finished_and_other_folders_are_not_touched(open_archive, share, monkeypatch):
    archive = open_archive()
    client = client_for(archive)
    slide = client.post("/slides", files={"file": ("a.svs", (share / "other.svs").read_bytes())}).json()["slide"]
    (archive.settings.uploads / "of-another-database").mkdir()
    monkeypatch.setattr("parfocal.deletion.deleting.remove_leftovers", lambda *_: None)
    client.delete(f"/slides/{slide['id']}").raise_for_status()
    assert (archive.settings.uploads / slide["id"]).exists()
    finish_interrupted_deletions(archive)
    assert [folder.name for folder in archive.settings.uploads.glob("[!.]*")] == ["of-another-database"]
