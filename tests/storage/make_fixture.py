"""Pins today's storage format: python -m tests.storage.make_fixture NUMBER. Released fixtures are never made again."""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from parfocal.archive.handle import Archive
from parfocal.index.refits import request_refit
from parfocal.jobs.queue import Priority
from parfocal.operations.backup import back_up
from parfocal.settings import Settings
from parfocal_models.recipes import resolve_recipe
from tests.support.archives import add_bags, client_for, features_near, run_jobs

SHEET = "slide,stain\nslide 1,PAS\narrives later,Ki-67\n"


def fill(archive):
    ids = []
    for number in range(48):
        if number == 45:  # The rest lie in the change log, after the snapshot.
            with archive.write() as session:
                request_refit(session, Priority.SOMEONE_WAITS)
            run_jobs(archive)
        features = features_near(number % 3, number, (10, 20) if number % 7 else (20,), patches=5, dimensions=16)
        labels = {"patient": f"{number:03}", "accession": f"S{number}", "diagnosis": f"Kind {number % 3}"}
        ids.append(add_bags(archive, f"slide {number}", features, site="Synthetic", **labels))
    client = client_for(archive)
    client.delete(f"/slides/{ids.pop(2)}").raise_for_status()
    client.post("/sheets", files={"file": ("sheet.csv", SHEET)}).raise_for_status()
    return client, ids


def main(number):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with Archive(Settings(home=folder / "home")) as archive:
            client, ids = fill(archive)
            queries = [
                {"slide_id": slide, "method": method}
                for slide in ids[::11]
                for method in ("single", "multi", "learned")
            ]
            recipe = resolve_recipe("dinov2-small")
            expected = {
                "authorization": client.headers["Authorization"],
                "slides": client.get("/slides").json()["items"],
                "searches": [
                    [query, client.post("/search", json=query).raise_for_status().json()] for query in queries
                ],
                "recipe": [recipe.model_dump(mode="json"), recipe.key],
            }
            back_up(archive, folder / "backup.zip", lambda _: None)
        (folder / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz"), "x:xz") as fixture:
            for name in ("home/parfocal.db", "home/snapshots", "backup.zip", "expected.json"):
                fixture.add(folder / name, name)


if __name__ == "__main__":
    main(int(sys.argv[1]))
