import json
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import pydicom
import pytest
from sqlalchemy import select, update

from parfocal.db.base import now
from parfocal.db.tables import Job, Pacs, SeenSeries
from parfocal.deletion.deleting import delete_patient
from parfocal.hospital.pacs.polling import poll
from parfocal.jobs.leases import Lease
from parfocal_workers import registry
from parfocal_workers.runtime.runner import run_next
from tests.hospital.peers import Orthanc, http_server
from tests.hospital.series import small_series
from tests.support.archives import client_for, run_jobs


class Site:
    """Parfocal beside a PACS. Indexing is left out: the hospital's day covers it."""

    def __init__(self, archive):
        self.archive, self.client = archive, client_for(archive)

    def connect(self, connection, **settings):
        return self.client.put("/pacs/main", json={**connection, **settings}).raise_for_status().json()

    def ask(self, **what):
        return self.client.post("/pacs/main/fetches", json=what).raise_for_status().json()["id"]

    def job(self, job_id):
        return self.client.get(f"/jobs/{job_id}").json()

    def fetch(self, **what):
        job_id = self.ask(**what)
        run_jobs(self.archive)
        return self.job(job_id)

    def hurry(self):
        with self.archive.write() as session:
            session.execute(update(Job).values(run_after=now()))
        run_jobs(self.archive)

    def poll(self, times=1, **columns):
        for _ in range(times):
            with self.archive.write() as session:
                session.execute(update(Pacs).values(poll_after=now()))
                session.execute(
                    update(Pacs).where(Pacs.list_all_after.is_not(None)).values(columns or {"list_all_after": now()})
                )
            poll(self.archive)
            run_jobs(self.archive)

    def slides(self):
        return self.client.get("/slides").json()["items"]

    def pixels(self, slide_id):
        return {pydicom.dcmread(path).PixelData for path in (self.archive.settings.uploads / slide_id).iterdir()}


def pixels(series):
    return {dataset.PixelData for dataset in series}


def skip_indexing(archive, lease):
    pass


@pytest.fixture(autouse=True)
def no_indexing(monkeypatch):
    monkeypatch.setitem(registry.HANDLERS, "index", "tests.hospital.test_pacs:skip_indexing")


@pytest.fixture
def site(open_archive):
    return Site(open_archive(retry_seconds=600))


def through(orthanc, change):
    """A gateway to Orthanc. `change(request, query)` may edit the query, or answer by itself."""

    def answer(request, _):
        address = urlsplit(request.path)
        query = dict(parse_qsl(address.query))
        if own := change(request, query):
            return own
        url = f"/dicom-web{address.path}?{urlencode(query, safe=',')}"
        with orthanc.rest() as client:
            reply = client.get(url, headers={"Accept": request.headers["Accept"]})
        if reply.text.strip() == "[]":
            return 204, {}, b""
        return reply.status_code, {"Content-Type": reply.headers["Content-Type"]}, reply.content

    return http_server(answer)


def test_an_accession_study_or_series_gives_one_slide_a_series_however_often_asked(archive, orthanc):
    site = Site(archive)
    first = small_series("S26/7", "Ø-17", ContainerIdentifier="S26/7-A1", IssuerOfPatientID="SOUTH")
    second = small_series("S26/7", "Ø-17", study_uid=first[0].StudyInstanceUID, ContainerIdentifier="S26/7-A2")
    photo = small_series("S26/7", "Ø-17", study_uid=first[0].StudyInstanceUID, Modality="XC")
    orthanc.store([*first, *second, *photo, *small_series("S26/70", "P2")])
    assert site.connect(orthanc.connection, issuer="NORTH")["error"] is None

    by_series = site.fetch(series_uid=first[0].SeriesInstanceUID)["result"]["slide_ids"]
    by_accession = site.fetch(accession="S26/7")["result"]["slide_ids"]
    by_study = site.fetch(study_uid=first[0].StudyInstanceUID)["result"]["slide_ids"]

    assert len(by_series) == 1
    assert set(by_series) < set(by_accession) == set(by_study) == {slide["id"] for slide in site.slides()}
    assert {(each["name"], each["accession"], each["patient"], each["issuer"]) for each in site.slides()} == {
        ("S26/7-A1", "S26/7", "Ø-17", "SOUTH"),
        ("S26/7-A2", "S26/7", "Ø-17", "NORTH"),
    }
    assert site.pixels(by_series[0]) == pixels(first)
    assert site.fetch(accession="S26/8")["error"]["code"] == "not_in_pacs"
    assert delete_patient(archive, "Ø-17", "SOUTH").slide_ids == by_series


def test_a_converters_placeholder_is_not_taken_for_a_barcode(site, orthanc):
    orthanc.store(small_series("S26-9", ContainerIdentifier="Unknown"))
    site.connect(orthanc.connection)
    site.fetch(accession="S26-9")
    assert [slide["name"] for slide in site.slides()] == ["S26-9"]


@pytest.mark.parametrize(
    "what",
    [
        {},
        {"accession": "S26*"},
        {"series_uid": "../../patients"},
        {"accession": "S1", "study_uid": "1.2"},
        {"url": "x"},
    ],
)
def test_a_request_names_one_thing_and_never_an_address(site, what):
    assert site.client.post("/pacs/main/fetches", json=what).status_code == 422


def test_an_accession_with_any_characters_finds_only_its_own_study(site, orthanc):
    orthanc.store([*small_series("Ø 26&1#", "P1"), *small_series("Å-26-1", "P2")])
    site.connect(orthanc.connection)
    site.fetch(accession="Ø 26&1#")
    assert [(slide["accession"], slide["patient"]) for slide in site.slides()] == [("Ø 26&1#", "P1")]


def test_polling_fetches_only_new_series_and_only_once_they_stop_growing(site, orthanc):
    orthanc.store(small_series("OLD"))
    site.connect(orthanc.connection, poll="new", settle_seconds=600)
    site.poll()
    series = small_series("NEW", instances=3)

    def wait_ten_minutes():
        with site.archive.write() as session:
            session.execute(update(SeenSeries).values(since=now() - timedelta(minutes=10)))

    orthanc.store(series[:1])
    site.poll(2)
    wait_ten_minutes()
    orthanc.store(series[1:2])
    site.poll(2)
    assert site.slides() == []

    wait_ten_minutes()
    site.poll(2)
    [slide] = site.slides()
    assert (slide["accession"], site.pixels(slide["id"])) == ("NEW", pixels(series[:2]))

    orthanc.store(series[2:])
    site.connect(orthanc.connection, poll="all", settle_seconds=0)
    site.poll(3)
    assert sorted(each["accession"] for each in site.slides()) == ["NEW", "OLD"]
    assert site.pixels(slide["id"]) == pixels(series)


def test_between_complete_listings_polls_ask_only_for_recent_studies(site, orthanc):
    site.connect(orthanc.connection, poll="new", settle_seconds=0)
    site.poll()
    orthanc.store([*small_series("TODAY", StudyDate=f"{now():%Y%m%d}"), *small_series("RESCAN", StudyDate="20110101")])
    site.poll(2, list_all_after=now() + timedelta(hours=1))
    assert [slide["accession"] for slide in site.slides()] == ["TODAY"]
    site.poll(2)
    assert len(site.slides()) == 2


def test_a_series_asked_for_while_the_scanner_is_still_sending_is_completed(site, orthanc):
    series = small_series(instances=3)
    orthanc.store(series[:1])
    site.connect(orthanc.connection)
    [slide_id] = site.fetch(accession="S26-1")["result"]["slide_ids"]
    orthanc.store(series[1:])
    site.hurry()
    site.hurry()
    assert site.pixels(slide_id) == pixels(series)
    jobs = site.client.get("/jobs").json()["items"]
    assert [job["status"] for job in jobs if job["kind"] == "index"] == ["succeeded"] * 2
    assert all(job["status"] == "succeeded" for job in jobs)


def test_orthanc_stopped_in_mid_transfer_loses_and_doubles_nothing(site, tmp_path, monkeypatch):
    series = small_series(padding_bytes=24 * 2**20)
    partial, report, cut_at = site.archive.settings.uploads / ".partial", Lease.report, []

    def stop_orthanc_in_the_second_instance(lease, progress):
        if not cut_at and any(partial.rglob("*.dcm")):
            cut_at.extend(path.stat().st_size for path in partial.rglob("unfinished"))
            orthanc.stop()
        report(lease, progress)

    with Orthanc(tmp_path) as orthanc:
        orthanc.store(series)
        site.connect(orthanc.connection)
        monkeypatch.setattr(Lease, "report", stop_orthanc_in_the_second_instance)
        job_id = site.fetch(accession="S26-1")["id"]
        for _ in range(site.archive.settings.max_attempts + 1):
            site.hurry()
        job = site.job(job_id)
        assert (job["status"], job["error"]["code"], site.slides()) == ("queued", "pacs_unreachable", [])
        assert 0 < next(partial.rglob("unfinished")).stat().st_size < 24 * 2**20

        orthanc.start()
        monkeypatch.setattr(Lease, "report", report)
        tracemalloc.start()
        site.hurry()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    [slide] = site.slides()
    assert site.job(job_id)["result"]["slide_ids"] == [slide["id"]]
    assert site.pixels(slide["id"]) == pixels(series)
    assert not any(partial.rglob("*.dcm"))
    assert peak_bytes < 8 * 2**20


def test_two_workers_that_want_one_series_make_one_slide(archive, orthanc):
    site = Site(archive)
    orthanc.store(small_series(padding_bytes=2**20))
    site.connect(orthanc.connection)
    job_ids = [site.ask(accession="S26-1") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_next, [archive] * 2, ["bulk"] * 2))
    run_jobs(archive)
    [slide] = site.slides()
    assert [site.job(job_id)["result"]["slide_ids"] for job_id in job_ids] == [[slide["id"]]] * 2


def test_pages_that_the_pacs_caps_silently_are_all_read(site, orthanc):
    series = [small_series(f"S{number}", instances=3) for number in range(3)]
    orthanc.store([dataset for each in series for dataset in each])
    with through(orthanc, lambda _, query: query.update(limit="2") if "limit" in query else None) as url:
        site.connect({"url": url}, poll="all", settle_seconds=0)
        site.poll(2)
    assert [site.pixels(slide["id"]) for slide in site.slides()] == [pixels(series[0])] * 3


def test_a_pacs_that_caps_and_cannot_page_gives_no_half_slide(site, orthanc):
    orthanc.store(small_series(instances=3))
    with through(orthanc, lambda _, query: query.update(limit="2", offset="0")) as url:
        site.connect({"url": url})
        assert site.fetch(accession="S26-1")["error"]["code"] == "pacs_incomplete"
    assert site.slides() == []


def test_a_pacs_that_ignores_the_search_keys_gives_no_other_case(site, orthanc):
    orthanc.store([*small_series("S1"), *small_series("S2")])
    with through(orthanc, lambda _, query: query.pop("AccessionNumber", None) and None) as url:
        site.connect({"url": url})
        site.fetch(accession="S2")
    assert [slide["accession"] for slide in site.slides()] == ["S2"]


def multipart(body):
    return 200, {"Content-Type": 'multipart/related; type="application/dicom"; boundary="edge"'}, body


@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        (None, "queued", "pacs_unreachable"),
        ((503, {}, b""), "queued", "pacs_busy"),
        (multipart(b"--edge\r\nContent-Type: application/dicom\r\n\r\nhalf of"), "queued", "pacs_unreachable"),
        (multipart(b"--edge\r\nContent-Type: application/dicom\r\n\r\nno\r\n--edge--"), "failed", "pacs_bad_reply"),
        ((200, {"Content-Type": "text/html"}, b"<h1>Sign in</h1>"), "failed", "pacs_bad_reply"),
        ((302, {"Location": "/elsewhere"}, b""), "failed", "pacs_refused"),
    ],
    ids=["silent", "busy", "cut", "not DICOM", "web page", "redirect"],
)
def test_a_bad_retrieval_is_named_and_makes_no_slide(site, orthanc, reply, status, code):
    def spoil(request, _):
        return "/instances/" in request.path and (reply or time.sleep(3))

    orthanc.store(small_series())
    with through(orthanc, spoil) as url:
        site.connect({"url": url}, timeout_seconds=60 if reply else 1)
        job = site.fetch(accession="S26-1")
    assert (job["status"], job["error"]["code"], site.slides()) == (status, code, [])


def test_expired_credentials_are_reported_and_new_ones_resume_the_job(site, orthanc, caplog):
    orthanc.store(small_series())
    expired = {"kind": "basic", "username": "parfocal", "password": "last year's password"}
    assert site.connect(orthanc.connection, credentials=expired)["error"]["code"] == "pacs_credentials_refused"
    site.connect(orthanc.connection, credentials=expired, poll="new")
    site.poll()
    job = site.fetch(accession="S26-1")
    assert (job["status"], job["error"]["code"]) == ("queued", "pacs_credentials_refused")

    saved = site.connect(orthanc.connection)
    run_jobs(site.archive)
    assert site.job(job["id"])["status"] == "succeeded"
    assert "password" not in json.dumps([saved, job, site.client.get("/pacs").json()]) + caplog.text


def test_a_token_that_expires_in_mid_job_is_replaced(site, orthanc, provider):
    uses = []

    def accept_each_token_twice(request, _):
        uses.append(token := request.headers["Authorization"])
        return uses.count(token) > 2 and (401, {}, b"")

    orthanc.store(small_series())
    credentials = {"kind": "oauth", "token_url": f"{provider.url}/token", "client_id": "lis"}
    with through(orthanc, accept_each_token_twice) as url:
        refused = site.connect({"url": url}, credentials={**credentials, "client_secret": "wrong"})
        site.connect({"url": url}, credentials={**credentials, "client_secret": "service secret"})
        assert site.fetch(accession="S26-1")["status"] == "succeeded"
    assert refused["error"]["code"] == "pacs_credentials_refused"
    assert len(set(uses)) > 2


def test_what_was_deleted_stays_deleted_unless_its_series_is_asked_for(site, orthanc):
    kept, erased = small_series("S1", "P1"), small_series("S2", "P2")
    orthanc.store([*kept, *erased])
    site.connect(orthanc.connection, poll="all", settle_seconds=0)
    site.poll(2)
    site.ask(accession="S2")
    delete_patient(site.archive, "P2")
    site.client.delete(f"/slides/{site.slides()[0]['id']}").raise_for_status()
    orthanc.store(small_series("S3", "P2"))

    site.poll(3)
    assert site.fetch(accession="S1")["result"] == {"slide_ids": [], "skipped_as_deleted": 1}
    assert site.fetch(series_uid=erased[0].SeriesInstanceUID)["error"]["code"] == "patient_deleted"
    assert site.client.post("/pacs/main/fetches", json={"accession": "S2"}).json()["code"] == "patient_deleted"
    assert site.slides() == []
    with site.archive.read() as session:
        assert "S2" not in json.dumps(session.scalars(select(Job.payload)).all())

    site.fetch(series_uid=kept[0].SeriesInstanceUID)
    assert [slide["accession"] for slide in site.slides()] == ["S1"]


def test_a_series_over_the_size_limit_is_refused_and_leaves_nothing(open_archive, orthanc):
    site = Site(open_archive(max_upload_bytes=150_000))
    orthanc.store(small_series(padding_bytes=100_000))
    site.connect(orthanc.connection)
    assert site.fetch(accession="S26-1")["error"]["code"] == "too_large"
    assert not any(path.stat().st_size for path in site.archive.settings.uploads.rglob("*") if path.is_file())


def test_a_wrong_address_is_noticed_on_saving(site, orthanc):
    assert site.connect(orthanc.connection, url=orthanc.url + "/wrong")["error"]["code"] == "pacs_refused"
    for url in ("file:///tmp", "pacs/dicom-web", str(httpx.URL(orthanc.url).copy_with(username="a", password="b"))):
        assert site.client.put("/pacs/main", json={"url": url}).status_code == 422
