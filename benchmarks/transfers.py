"""The memory that a 2 GB slide adds on its way in: by tus, cut and resumed, and from Orthanc by DICOMweb.

It needs Debian's orthanc-dicomweb, 8 GB of memory for Orthanc and 6 GB of disk. Load does not change its figures.
"""

import hashlib
import io
import struct
import subprocess
import sys
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
from pydicom.uid import ExplicitVRLittleEndian

from benchmarks.report import arguments, table, verdict
from parfocal.archive.handle import Archive
from parfocal.hospital.pacs import FetchRequest, PacsRequest, request_fetch, save_pacs
from parfocal.jobs.queue import get_job
from parfocal.settings import Settings
from tests.hospital.peers import Orthanc
from tests.hospital.series import small_series
from tests.support.deployment import Deployment

TARGET_MB = 200

_PIECE = np.random.default_rng(0).bytes(10**6)
_RUN_ONE_JOB = """
import sys
from parfocal.archive.handle import Archive
from parfocal_workers.runner import run_next
import parfocal_workers.pacs
archive = Archive()
print("ready", flush=True)
sys.stdin.readline()
run_next(archive, "bulk")
print("done", flush=True)
sys.stdin.readline()
"""


class Memory:
    """How far a process's resident memory has risen, by the kernel's own high-water mark."""

    def __init__(self, pid: int) -> None:
        self._process = Path(f"/proc/{pid}")
        (self._process / "clear_refs").write_text("5")
        self._before_mb = self._read("VmRSS")

    def added_mb(self) -> float:
        return self._read("VmHWM") - self._before_mb

    def _read(self, field: str) -> float:
        return int((self._process / "status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 10**6


def pieces(start: int, end: int) -> Iterator[bytes]:
    while start < end:
        piece = _PIECE[start % len(_PIECE) :][: end - start]
        start += len(piece)
        yield piece


def is_intact(folder: Path, head: bytes, size_bytes: int) -> bool:
    expected = hashlib.sha256(head)
    for piece in pieces(0, size_bytes):
        expected.update(piece)
    [path] = folder.iterdir()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest() == expected.digest()


def upload(folder: Path, size_bytes: int) -> tuple[float, bool]:
    def cut_half_way() -> Iterator[bytes]:
        yield from pieces(0, size_bytes // 2)
        raise ConnectionAbortedError

    with Deployment(folder) as parfocal:
        server = parfocal.serve()
        client = parfocal.client()
        client.post("/jobs/pause").raise_for_status()  # These bytes are no slide to index.
        client.headers.update({"Tus-Resumable": "1.0.0", "Content-Type": "application/offset+octet-stream"})
        memory = Memory(server.pid)
        described = {"Upload-Length": str(size_bytes), "Upload-Metadata": f"filename {b64encode(b'a.svs').decode()}"}
        url = parfocal.url + client.post("/uploads", headers=described).raise_for_status().headers["Location"]
        with suppress(ConnectionAbortedError, httpx.TransportError):
            client.patch(url, content=cut_half_way(), headers={"Upload-Offset": "0"})
        while "Parfocal-Slide-Id" not in (state := client.head(url).raise_for_status().headers):
            offset = state["Upload-Offset"]
            client.patch(url, content=pieces(int(offset), size_bytes), headers={"Upload-Offset": offset})
        return memory.added_mb(), is_intact(folder / "uploads" / state["Parfocal-Slide-Id"], b"", size_bytes)


def fetch(folder: Path, size_bytes: int) -> tuple[float, bool]:
    """One instance of the whole size, as the finest level of a slide nearly is."""
    [dataset] = small_series("LARGE", instances=1)
    del dataset.PixelData
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.save_as(written := io.BytesIO(), enforce_file_format=True)
    head = written.getvalue() + struct.pack("<HH2sHI", 0x7FE0, 0x0010, b"OB", 0, size_bytes)

    def instance() -> Iterator[bytes]:
        yield head
        yield from pieces(0, size_bytes)

    (folder / "pacs").mkdir(parents=True)
    with Orthanc(folder / "pacs") as orthanc, orthanc.rest() as rest, Deployment(folder / "home") as parfocal:
        length = {"Content-Length": str(len(head) + size_bytes)}
        rest.post("/instances", content=instance(), headers=length).raise_for_status()
        slide_id, added_mb = _fetched(parfocal, orthanc)
        return added_mb, is_intact(parfocal.home / "uploads" / slide_id, head, size_bytes)


def _fetched(parfocal: Deployment, orthanc: Orthanc) -> tuple[str, float]:
    """The job runs in a process of its own, as in a worker, but with no indexing after it."""
    with Archive(Settings(home=parfocal.home)) as archive:
        save_pacs(archive, "main", PacsRequest(**orthanc.connection, timeout_seconds=600))
        with archive.write() as session:
            job_id = request_fetch(session, "main", FetchRequest(accession="LARGE")).id
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([sys.executable, "-c", _RUN_ONE_JOB], env=parfocal.environment, **pipes) as worker:
            worker.stdout.readline()
            memory = Memory(worker.pid)
            worker.stdin.write(b"\n")
            worker.stdout.readline()
            added_mb = memory.added_mb()
        with archive.read() as session:
            job = get_job(session, job_id)
        assert job.result, job.error_message
        return job.result["slide_ids"][0], added_mb


def main() -> None:
    options = arguments(__doc__).parse_args()
    if options.prepare:
        return
    size_bytes = 20 * 10**6 if options.quick else 2 * 10**9
    rows = []
    for name, transfer in (
        ("tus upload, cut half way and resumed (server)", upload),
        ("DICOMweb fetch (worker)", fetch),
    ):
        with tempfile.TemporaryDirectory() as folder:
            added_mb, intact = transfer(Path(folder, "run"), size_bytes)
        met = verdict(intact and added_mb < TARGET_MB)
        rows.append([name, f"{added_mb:.0f} MB", "yes" if intact else "no", f"under {TARGET_MB} MB", met])
    table(f"Memory added by {size_bytes / 10**9:g} GB", ["Transfer", "Added", "Intact", "Target", ""], rows)


if __name__ == "__main__":
    main()
