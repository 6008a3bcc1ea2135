"""What a hospital's systems send, at one size and at ten times that size: slides by each route, cases and webhooks.

It needs Debian's orthanc-dicomweb, 8 GB of memory for Orthanc and 7 GB of disk. CPU time and memory are those of the
Parfocal process that receives; the rates include the sender, which shares the machine.
"""

import io
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil
from pydicom.uid import ExplicitVRLittleEndian

from benchmarks.report import arguments, cached, table, verdict
from parfocal.archive.handle import Archive
from parfocal.db.events import emit
from parfocal.hospital.pacs.connections import PacsRequest, save_pacs
from parfocal.hospital.pacs.fetches import FetchRequest, request_fetch
from parfocal.jobs.queue import get_job
from parfocal.settings import Settings
from tests.hospital.peers import Orthanc, http_server
from tests.hospital.series import small_series
from tests.support.deployment import Deployment
from tests.support.servers import wait_until

SIZES_MB, QUICK_SIZES_MB = (200, 2000), (2, 20)
CASES, QUICK_CASES = (100, 1000), (5, 50)
TARGET_MB = 200
TARGET_GROWTH = 2
"""How many times as much one megabyte or one case may cost when there are ten times as many."""

_SEARCHES = 50
_BOUNDARY = f"{'-' * 24}3f2c9d0e8b7a4c1d"
_PIECE = np.random.default_rng(0).bytes(10**6)
_RUN_ONE_JOB = """
import sys
from parfocal.archive.handle import Archive
from parfocal_workers.runtime.runner import run_next
import parfocal_workers.jobs.pacs
archive = Archive()
print("ready", flush=True)
sys.stdin.readline()
run_next(archive, "bulk")
print("done", flush=True)
sys.stdin.readline()
"""


class Cost:
    """What a block costs a process. Memory is by the kernel's own high-water mark."""

    def __init__(self, pid: int) -> None:
        self._process, self._folder = psutil.Process(pid), Path(f"/proc/{pid}")

    def __enter__(self) -> "Cost":
        (self._folder / "clear_refs").write_text("5")
        self._before = self._read()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds, self.cpu_seconds, self.added_mb = self._read() - self._before

    def _read(self) -> np.ndarray:
        peak_kib = int((self._folder / "status").read_text().split("VmHWM:")[1].split()[0])
        return np.array([time.perf_counter(), sum(self._process.cpu_times()[:2]), peak_kib * 1024 / 10**6])


def pieces(start: int, end: int) -> Iterator[bytes]:
    while start < end:
        piece = _PIECE[start % len(_PIECE) :][: end - start]
        start += len(piece)
        yield piece


def ends_with_pieces(folder: Path, size_bytes: int) -> bool:
    [path] = folder.iterdir()
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - size_bytes, 0))
        return all(file.read(len(piece)) == piece for piece in pieces(0, size_bytes))


def by_multipart(client: httpx.Client, size_bytes: int) -> str:
    def form() -> Iterator[bytes]:
        yield f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="a.svs"\r\n\r\n'.encode()
        yield from pieces(0, size_bytes)
        yield f"\r\n--{_BOUNDARY}--\r\n".encode()

    headers = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}", "Idempotency-Key": str(size_bytes)}
    return client.post("/slides", content=form(), headers=headers).raise_for_status().json()["slide"]["id"]


def by_tus(client: httpx.Client, size_bytes: int) -> str:
    def cut_half_way() -> Iterator[bytes]:
        yield from pieces(0, size_bytes // 2)
        raise ConnectionAbortedError

    tus = {"Tus-Resumable": "1.0.0", "Content-Type": "application/offset+octet-stream"}
    described = {"Upload-Length": str(size_bytes), "Upload-Metadata": f"filename {b64encode(b'a.svs').decode()}"}
    url = client.base_url.join(client.post("/uploads", headers=tus | described).raise_for_status().headers["Location"])
    with suppress(ConnectionAbortedError, httpx.TransportError):
        client.patch(url, content=cut_half_way(), headers=tus | {"Upload-Offset": "0"})
    while "Parfocal-Slide-Id" not in (state := client.head(url, headers=tus).raise_for_status().headers):
        offset = state["Upload-Offset"]
        client.patch(url, content=pieces(int(offset), size_bytes), headers=tus | {"Upload-Offset": offset})
    return state["Parfocal-Slide-Id"]


@contextmanager
def deployed() -> Iterator[Deployment]:
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder, "home")) as parfocal:
        yield parfocal


def upload(send: Callable[[httpx.Client, int], str], size_bytes: int) -> tuple[Cost, bool]:
    with deployed() as parfocal:
        server, client = parfocal.serve(), parfocal.client()
        client.post("/jobs/pause").raise_for_status()  # These bytes are no slide to index.
        send(client, 1000)  # The first request pays for imports.
        with Cost(server.pid) as cost:
            slide_id = send(client, size_bytes)
        return cost, ends_with_pieces(parfocal.home / "uploads" / slide_id, size_bytes)


def fill_pacs(folder: Path, size_bytes: int) -> None:
    """One instance of the whole size, as the finest level of a slide nearly is."""
    [dataset] = small_series("LARGE", instances=1)
    del dataset.PixelData
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.save_as(written := io.BytesIO(), enforce_file_format=True)
    head = written.getvalue() + struct.pack("<HH2sHI", 0x7FE0, 0x0010, b"OB", 0, size_bytes)
    with Orthanc(folder) as orthanc, orthanc.rest() as rest:
        length = {"Content-Length": str(len(head) + size_bytes)}
        rest.post("/instances", content=iter([head, *pieces(0, size_bytes)]), headers=length).raise_for_status()


def pacs_folder(size_bytes: int) -> Path:
    return cached(f"pacs-{size_bytes}", partial(fill_pacs, size_bytes=size_bytes))


def fetch(size_bytes: int) -> tuple[Cost, bool]:
    """The job runs in a process of its own, as in a worker, but with no indexing after it."""
    with (
        Orthanc(pacs_folder(size_bytes)) as orthanc,
        deployed() as parfocal,
        Archive(Settings(home=parfocal.home)) as archive,
    ):
        save_pacs(archive, "main", PacsRequest(**orthanc.connection, timeout_seconds=600))
        with archive.write() as session:
            job_id = request_fetch(session, "main", FetchRequest(accession="LARGE")).id
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([sys.executable, "-c", _RUN_ONE_JOB], env=parfocal.environment, **pipes) as worker:
            worker.stdout.readline()
            with Cost(worker.pid) as cost:
                worker.stdin.write(b"\n")
                worker.stdout.readline()
        with archive.read() as session:
            job = get_job(session, job_id)
        assert job.result, job.error_message
        return cost, ends_with_pieces(parfocal.home / "uploads" / job.result["slide_ids"][0], size_bytes)


def report_slides(sizes_mb: tuple[int, int]) -> None:
    routes = {
        "Multipart upload with an idempotency key": partial(upload, by_multipart),
        "tus upload, cut half way and resumed": partial(upload, by_tus),
        "DICOMweb fetch from Orthanc": fetch,
    }
    rows = []
    for name, transfer in routes.items():
        first_rate = None
        for size_mb in sizes_mb:
            cost, is_intact = transfer(size_mb * 10**6)
            rate = size_mb / cost.seconds
            first_rate = first_rate or rate
            is_met = is_intact and cost.added_mb < TARGET_MB and rate * TARGET_GROWTH > first_rate
            figures = f"{rate:,.0f}", f"{1000 * cost.cpu_seconds / size_mb:.1f}", f"{cost.added_mb:.0f} MB"
            rows.append([name, f"{size_mb:,} MB", *figures, "yes" if is_intact else "no", verdict(is_met)])
    target = f"Under {TARGET_MB} MB, at over 1/{TARGET_GROWTH} of the smaller size's rate"
    table("Slides on their way in", ["Route", "Size", "MB/s", "CPU s per GB", "Memory added", "Intact", target], rows)


def write_features(folder: Path, count: int) -> None:
    random = np.random.default_rng(count)
    for number in range(count):
        np.save(folder / f"s{number}.npy", random.standard_normal((8, 128)).astype("f2"))
    (folder / "metadata.csv").write_text("slide,accession\n" + "".join(f"s{n},S26-{n}\n" for n in range(count)))


def features_folder(count: int) -> Path:
    return cached(f"case-features-{count}", partial(write_features, count=count))


def time_cases(count: int) -> dict[str, float]:
    """Milliseconds for each, one at a time over HTTP, in an archive with one slide for each case."""

    def send_result(number: int) -> None:
        result = {"updated_at": "20260314101500+0100", "patient": f"p{number}", "diagnosis": f"d{number % 20}"}
        assert client.put(f"/cases/S26-{number}", json=result | {"status": "final"}).json()["slides"]

    def search_case(number: int) -> None:
        [slide] = client.get(f"/cases/S26-{number % count}").json()["slides"]
        assert client.post("/search", json={"slide_id": slide["id"]}).json()["hits"]

    with deployed() as parfocal:
        parfocal.run("import-features", features_folder(count), "--encoder", "cases")
        parfocal.serve()
        client = parfocal.client()
        client.post("/jobs/pause").raise_for_status()  # New diagnoses would start a refit beside the timings.
        return {
            "Take in a result": _median_ms(send_result, count),
            "Look a case up and search by its slide": _median_ms(search_case, _SEARCHES),
            "Deliver a webhook event from a backlog": _delivery_ms(parfocal, client, count),
        }


def _median_ms(work: Callable[[int], None], repeats: int) -> float:
    times_ms = []
    for number in range(repeats):
        started = time.perf_counter()
        work(number)
        times_ms.append(1000 * (time.perf_counter() - started))
    return statistics.median(times_ms)


def _delivery_ms(parfocal: Deployment, client: httpx.Client, count: int) -> float:
    """From the first event's arrival to the last's, so any pause between batches counts."""
    arrivals: list[float] = []
    with http_server(lambda *_: arrivals.append(time.perf_counter()) or (204, {}, b""), protocol="HTTP/1.1") as url:
        client.post("/webhooks", json={"url": url, "events": ["slide.ready"]}).raise_for_status()
        with Archive(Settings(home=parfocal.home)) as archive, archive.write() as session:
            for number in range(count):
                emit(session, "slide.ready", slide_id=str(number))
        wait_until(lambda: len(arrivals) >= count, seconds=300, what="the events")
    return 1000 * (arrivals[-1] - arrivals[0]) / (count - 1)


def report_cases(counts: tuple[int, int]) -> None:
    small, large = map(time_cases, counts)
    rows = [
        [name, f"{small[name]:.1f} ms", f"{large[name]:.1f} ms", verdict(large[name] < TARGET_GROWTH * small[name])]
        for name in small
    ]
    headings = ["Each", *(f"{count:,} cases" for count in counts), f"Under {TARGET_GROWTH} times the smaller size's"]
    table("Cases and webhooks, on SQLite", headings, rows)


def main() -> None:
    options = arguments(__doc__).parse_args()
    sizes_mb, counts = (QUICK_SIZES_MB, QUICK_CASES) if options.quick else (SIZES_MB, CASES)
    for size_mb, count in zip(sizes_mb, counts, strict=True):
        pacs_folder(size_mb * 10**6)
        features_folder(count)
    if not options.prepare:
        report_slides(sizes_mb)
        report_cases(counts)


if __name__ == "__main__":
    main()
