"""An archive with a share, driven as its users drive it, and read as they read it."""

import subprocess
from pathlib import Path

from parfocal.ingest.folders.scanning import scan
from parfocal.metadata.sheets.folders import Sheets
from parfocal_workers.jobs import indexing
from tests.support.archives import client_for, run_jobs
from tests.support.shares import put, slide_bytes

_processed = {}


def embed_each_content_once(monkeypatch):
    def remembered(path, recipe, settings, report, *scales, real=indexing.process_slide):
        if (key := (Path(path).read_bytes(), recipe.key, *scales)) not in _processed:
            _processed[key] = real(path, recipe, settings, report, *scales)
        return _processed[key]

    monkeypatch.setattr(indexing, "process_slide", remembered)


class Laboratory:
    def __init__(self, archive):
        self.archive, self.client, [self.share] = archive, client_for(archive), archive.settings.archive_roots
        self.share.mkdir(exist_ok=True)

    def put(self, name, tissue):
        """`tissue` is a seed, or the file's bytes."""
        return put(self.share, name, slide_bytes(tissue) if isinstance(tissue, int) else tissue)

    def scan(self):
        sheets = Sheets(self.archive, [self.share])
        sheets.load(before_scan=True)
        found = scan(self.archive, self.share)
        sheets.load()
        return found

    def work(self):
        run_jobs(self.archive)

    def index(self, **tissues):
        for name, tissue in tissues.items():
            self.put(f"{name}.svs", tissue)
        self.scan()
        self.work()

    def try_upload(self, name, tissue, headers=None, **metadata):
        file = name, slide_bytes(tissue) if isinstance(tissue, int) else tissue
        return self.client.post("/slides", files={"file": file}, data=metadata, headers=headers)

    def upload(self, *arguments, **metadata):
        slide_id = self.try_upload(*arguments, **metadata).raise_for_status().json()["slide"]["id"]
        self.work()
        return slide_id

    def sheet(self, text, **options):
        return self.client.post("/sheets", files={"file": ("s.csv", text)}, data=options).raise_for_status().json()

    def case(self, accession, minute=0, **fields):
        return self.client.put(f"/cases/{accession}", json={"updated_at": f"2026-03-14T10:{minute:02}:00Z", **fields})

    def merge(self, merged, into, minute=0):
        identities = [dict(zip(("patient", "issuer"), each, strict=True)) for each in (merged, into)]
        message = {"updated_at": f"2026-03-14T10:{minute:02}:00Z", "merged": identities[0], "into": identities[1]}
        return self.client.post("/patient-merges", json=message)

    def delete_patient(self, patient, issuer=None):
        return self.client.post("/deletions", json={"patient": patient, "issuer": issuer})

    def slides(self):
        return self.client.get("/slides", params={"limit": 1000}).json()["items"][::-1]

    def slide(self, name_or_id):
        [slide] = [each for each in self.slides() if name_or_id in (each["id"], each["name"].removesuffix(".svs"))]
        return slide

    def shown(self, name, *fields):
        slide = self.slide(name)
        return tuple((slide["error"] or {}).get("code") if field == "error" else slide[field] for field in fields)

    def names(self):
        return sorted(each["name"].removesuffix(".svs") for each in self.slides())

    def edit(self, name, **fields):
        return self.client.patch(f"/slides/{self.slide(name)['id']}", json=fields).raise_for_status().json()

    def confirm(self, name):
        self.client.post(f"/slides/{self.slide(name)['id']}/confirm").raise_for_status()

    def delete(self, name):
        self.client.delete(f"/slides/{self.slide(name)['id']}").raise_for_status()

    def search(self, name, **options):
        query = {"slide_id": self.slide(name)["id"], "k": 100, **options}
        return self.client.post("/search", json=query).raise_for_status().json()

    def hits(self, name, **options):
        return sorted(hit["slide"]["name"].removesuffix(".svs") for hit in self.search(name, **options)["hits"])

    def votes(self, name):
        return {vote["diagnosis"]: vote["count"] for vote in self.search(name)["votes"]}

    def data_folder(self):
        """Read by another process, as closing a database file in this one would drop SQLite's locks on it."""
        command = ["find", self.archive.settings.home, "-type", "f", "-exec", "cat", "{}", "+"]
        return subprocess.run(command, capture_output=True, check=False).stdout
