import pytest

from parfocal.ingest.folders.scanning import scan
from parfocal_workers.runtime.runner import run_next
from tests.support.archives import client_for, run_jobs
from tests.support.deployment import Deployment
from tests.support.shares import column, errors, put, slide_bytes


@pytest.fixture
def share(tmp_path):
    for name, content in {"A.svs": slide_bytes(1), "B.svs": slide_bytes(2), "C.svs": "broken"}.items():
        put(tmp_path / "share", name, content)
    return tmp_path / "share"


def test_pausing_overtaking_cancelling_and_retrying(open_archive, database_url, recipe, share):
    archive = open_archive(recipe=recipe, database_url=database_url)
    client = client_for(archive)
    scan(archive, share)
    assert client.post("/jobs/pause").json()["paused"]
    assert not run_next(archive, "bulk")
    upload = client.post("/slides", files={"file": ("new.svs", slide_bytes(3))}).json()["job"]["id"]
    client.post("/jobs/resume")
    run_next(archive, "bulk")
    assert client.get(f"/jobs/{upload}").json()["status"] == "succeeded"
    summary = client.get("/jobs/summary").json()
    assert (summary["slides_done"], summary["slides_left"], summary["progress"]) == (1, 3, 0.25)
    assert summary["seconds_left"] > 0
    assert client.post(f"/jobs/{upload}/cancel").status_code == client.post(f"/jobs/{upload}/retry").status_code == 409

    assert client.post("/jobs/cancel").json() == {"jobs": 3}
    assert (errors(archive), run_next(archive, "bulk")) == (
        dict.fromkeys(["A.svs", "B.svs", "C.svs"], "cancelled"),
        False,
    )
    assert client.post("/jobs/retry").json() == {"jobs": 3}
    run_jobs(archive)
    [failed] = client.get("/jobs", params={"status": "failed", "current": True}).json()["items"]
    assert (failed["slide_name"], client.post("/jobs/retry").json()) == ("C.svs", {"jobs": 0})
    assert client.post(f"/jobs/{failed['id']}/retry").json()["status"] == "queued"
    assert client.post(f"/jobs/{failed['id']}/cancel").json()["status"] == "cancelled"

    put(share, "C.svs", slide_bytes(4))
    scan(archive, share)
    run_jobs(archive)
    assert set(column(archive, "status").values()) == {"ready"}
    assert client.get("/jobs/summary").json()["cancelled"] == 0
    assert client.post(f"/jobs/{failed['id']}/retry").json()["code"] == "job_replaced"


def test_the_index_command_on_a_messy_folder(tmp_path, recipe, share):
    put(share, "C.svs", slide_bytes(3, mpp=None))
    put(share, "backup/A.svs", slide_bytes(1))
    put(share, "notes.txt", "")
    put(share, "metadata.csv", "Export\nSlide;MPP\nC;0,5\n")
    with Deployment(tmp_path / "home", recipe=recipe) as lab:
        refused = lab.run("index", share, "--metadata", put(tmp_path, "bad.csv", "slide,site\nA,x\nA,y"), status=2)
        assert "Rows 2, 3 conflict" in refused.stderr
        done = lab.run("index", share)
    assert f"{share}: 4 new." in done.stderr
    assert f"Applied {share}/metadata.csv" in done.stderr
    assert "Estimate for" in done.stderr
    skipped, duplicate, total = done.stdout.splitlines()
    assert "notes.txt" in skipped
    assert duplicate.startswith("backup/A.svs is a duplicate")
    assert total == "3 of 3 slides ready."
