"""The audit trail, the log and the metrics."""

import errno
import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from parfocal.access import audit
from parfocal.logs import Formatter
from tests.support.archives import client_for
from tests.support.operations import add_labelled, all_rows, command, put_case
from tests.support.servers import wait_until


def trail(client, **asked):
    items = client.get("/audit", params=asked).raise_for_status().json()["items"]
    return [(item["actor"], item["action"], item["operation"], item["outcome"]) for item in reversed(items)]


@pytest.fixture
def log_lines():
    lines = []

    class Keep(logging.Handler):
        def emit(self, record):
            lines.append(json.loads(Formatter(as_json=True).format(record)))

    ours, handler = logging.getLogger("parfocal"), Keep()
    level = ours.level
    ours.setLevel(logging.INFO)
    logging.getLogger().addHandler(handler)
    yield lines
    logging.getLogger().removeHandler(handler)
    ours.setLevel(level)


def test_the_trail_says_who_did_what(archive):
    slide_id, _, other, _ = add_labelled(archive, 4)
    admin, viewer = client_for(archive), client_for(archive, "viewer")
    for _ in range(3):
        viewer.get(f"/slides/{slide_id}").raise_for_status()
    viewer.post("/search", json={"slide_id": slide_id}).raise_for_status()
    viewer.post("/search/batch", json={"queries": [{"slide_id": slide_id}, {"slide_id": other}]}).raise_for_status()
    viewer.post(f"/exports/regions/{slide_id}", json={}).raise_for_status()
    viewer.delete(f"/slides/{slide_id}")
    admin.patch(f"/slides/{slide_id}", json={"accession": "S26/77"}).raise_for_status()
    put_case(admin, "S26/77", site="Kidney").raise_for_status()
    assert trail(admin, patient="P0")[-1] == trail(admin, accession="S26/77")[-1]
    assert trail(admin, accession="S26/77")[-1][:3] == ("a admin", "change", "put_case")
    admin.delete(f"/slides/{slide_id}").raise_for_status()

    assert [entry[:2] + entry[3:] for entry in trail(admin, target=slide_id)] == [
        ("a viewer", "view", "200"),
        ("a viewer", "search", "200"),
        ("a viewer", "search", "200"),
        ("a viewer", "export", "200"),
        ("a viewer", "delete", "403"),
        ("a admin", "change", "200"),
        ("a admin", "change", "200"),
        ("a admin", "delete", "204"),
    ]
    assert trail(admin, patient="P1") == [("a viewer", "search", "search_batch", "200")]
    assert trail(admin, actor="a admin", action="delete") == [("a admin", "delete", "delete_slide", "204")]
    assert trail(admin, until="2001-01-01") == trail(admin, since="2999-01-01T00:00:00+02:00") == []
    assert "S26" not in str(all_rows(archive)["audit"])


def test_refused_requests_and_commands_are_in_the_trail(archive):
    [slide_id] = add_labelled(archive, 1)
    admin = client_for(archive)
    for _ in range(3):
        admin.get("/slides", headers={"Authorization": "Bearer pf_wrong"})
    assert trail(admin, actor="anonymous") == [("Not signed in", "view", "unrouted", "401")]

    command(archive, "keys", "create", "lis")
    command(archive, "delete", "slide", slide_id, "--yes")
    entries = command(archive, "audit", "--json")["items"]
    assert {(entry["action"], entry["operation"], entry["target"]) for entry in entries} >= {
        ("change", "parfocal keys create", None),
        ("delete", "parfocal delete slide", slide_id),
    }
    assert slide_id in command(archive, "audit", "--action", "delete")


def test_a_search_is_audited_without_waiting_for_a_long_write(archive):
    slide_id, *_ = add_labelled(archive, 4)
    with client_for(archive) as client, ThreadPoolExecutor(1) as elsewhere:
        with archive.write():
            assert elsewhere.submit(client.post, "/search", json={"slide_id": slide_id}).result(60).json()["hits"]
        wait_until(lambda: all_rows(archive)["audit"], what="the server to store the entry by itself")


def test_entries_outlive_a_collector_that_dies_and_are_stored_once(archive):
    client_for(archive).get("/slides")
    [file] = audit.pending_files(archive.settings)
    written = file.read_bytes()
    audit.collect(archive.database, archive.settings)
    file.write_bytes(written)
    audit.collect(archive.database, archive.settings)
    assert (len(all_rows(archive)["audit"]), audit.pending_files(archive.settings)) == (1, [])


def metrics_of(client):
    text = client.get("http://testserver/metrics").raise_for_status().text
    families = text_string_to_metric_families(text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_an_entry_that_cannot_be_stored_is_logged_and_counted(open_archive, monkeypatch, log_lines):
    client = client_for(open_archive())

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_text", full)
    client.get("/slides").raise_for_status()
    assert [line["operation"] for line in log_lines if line["level"] == "error"] == ["list_slides"]
    assert metrics_of(client)["parfocal_audit_lost_total",] == 1


def test_metrics(archive):
    slide_id, *_ = add_labelled(archive, 3)
    client = client_for(archive, "viewer")
    client.get(f"/slides/{slide_id}")
    client.get("/slides/Jane-Doe")
    metrics = metrics_of(client)
    assert metrics["parfocal_slides", "ready"] == 3
    assert metrics["parfocal_jobs", "queued"] >= metrics["parfocal_database_up",] == 1
    assert metrics["parfocal_http_requests_total", "get_slide", "404"] == 1
    assert metrics["parfocal_http_request_seconds_count", "get_slide"] == 2
    assert "Jane" not in str(metrics)


def test_logs_hold_ids_but_no_identifiers_names_or_keys(open_archive, monkeypatch, log_lines):
    archive = open_archive()
    signed_in = client_for(archive)
    client = TestClient(
        signed_in.app, str(signed_in.base_url), raise_server_exceptions=False, headers=signed_in.headers
    )
    for url in ("/slides/Jane-Doe", "/slides?patient=Jane-Doe", "/cases/Jane-Doe", "/Jane-Doe"):
        client.get(url)

    def fail(*_):
        try:
            raise FileNotFoundError(errno.ENOENT, "No such file", "/share/Jane-Doe.svs")
        except OSError as error:
            raise ValueError("Jane-Doe") from error

    monkeypatch.setattr("parfocal.archive.slides.get_slide", fail)
    reply = client.get("/slides/x")
    assert (reply.status_code, reply.json()["code"]) == (500, "internal_error")
    assert {"request_id": reply.headers["X-Request-Id"], "status": 500}.items() <= next(
        line for line in reversed(log_lines) if line["logger"].startswith("parfocal")
    ).items()

    logging.getLogger("tifffile").warning("<TiffFile 'Jane-Doe.svs'> has a bad tag")
    try:
        fail()
    except ValueError:
        logging.getLogger("uvicorn.error").exception("Exception in ASGI application")
    assert [line for line in log_lines[-1]["error"] if not line.startswith("at ")] == [
        "ValueError",
        "FileNotFoundError (2)",
    ]
    audit.collect(archive.database, archive.settings)
    everything = json.dumps(log_lines) + str(all_rows(archive)["audit"])
    assert "Jane" not in everything
    assert client.headers["Authorization"].split()[1] not in everything


def test_a_log_that_nobody_reads_stalls_nothing_and_owns_up():
    program = """
import logging, sys, time
from parfocal.logs import configure_logging, log_uncaught_errors
configure_logging(); log_uncaught_errors()
for _ in range(12_000):
    logging.getLogger("parfocal").info("A line")
print(flush=True); sys.stdin.readline()
raise ValueError("Jane-Doe")
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as process:
        process.stdout.readline()
        for _ in range(9000):
            process.stderr.readline()
        print(file=process.stdin, flush=True)
        *_, dropped, failure = map(json.loads, process.stderr.readlines())
    assert "lines were dropped" in dropped["message"]
    assert failure["error"][0] == "ValueError"
