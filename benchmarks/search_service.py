"""Search over HTTP with authentication, on SQLite and Postgres: latency, many clients during changes, and restart."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any

import httpx
import numpy as np
from sqlalchemy import select

from benchmarks.report import arguments, table, verdict
from benchmarks.search import METHODS, REGION_PATCHES
from benchmarks.search_archives import Grower, RealBags
from benchmarks.search_databases import QUERIES, add_slides, deployed, placed
from parfocal.access.keys import create_key
from parfocal.archive.bags import load_bags
from parfocal.archive.handle import Archive
from parfocal.db.base import new_id
from parfocal.db.database import state_of
from parfocal.db.tables import Slide
from parfocal.queries.regions.embedding import Embedded
from parfocal.queries.regions.ranking import search_patches
from parfocal.queries.requests import SearchOptions
from tests.support.deployment import Deployment

CLIENTS = 16
Row = Sequence[object]


class Service:
    def __init__(self, archive: Archive, deployment: Deployment) -> None:
        self.archive, self.deployment = archive, deployment
        with archive.write() as session:
            self._key = create_key(session, f"benchmark {new_id()}", "admin")
            named = select(Slide.key, Slide.id).where(Slide.name.startswith("query")).order_by(Slide.key)
            self.queries = dict(session.execute(named).all())

    def client(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self._key}"}
        return httpx.Client(base_url=f"{self.deployment.url}/api/v1", headers=headers, timeout=120)


def hit_ids(client: httpx.Client, slide_id: str, method: str) -> set[str]:
    reply = client.post("/search", json={"slide_id": slide_id, "method": method}).raise_for_status().json()
    return {hit["slide"]["id"] for hit in reply["hits"]}


def latency(name: str, times_s: list[float], most_ms: int) -> Row:
    median_ms, p95_ms = 1000 * np.percentile(times_s, [50, 95])
    return name, f"p95 {p95_ms:.1f} ms (median {median_ms:.1f})", f"{most_ms} ms", verdict(p95_ms <= most_ms)


def restart(service: Service, name: str = "Start of `serve` to the first `multi` answer") -> Row:
    started = time.perf_counter()
    service.deployment.serve()
    with service.client() as client:
        hit_ids(client, next(iter(service.queries.values())), "multi")
    seconds = time.perf_counter() - started
    return name, f"{seconds:.1f} s", "5 s", verdict(seconds <= 5)


def deletion(service: Service) -> Iterator[Row]:
    """Of a slide that is in the snapshot. The cached archive is one slide smaller after each run."""
    with service.archive.read() as session:
        oldest = session.scalar(select(Slide.id).where(Slide.key.not_in(service.queries)).order_by(Slide.key).limit(1))
    with service.client() as client:
        started = time.perf_counter()
        client.delete(f"/slides/{oldest}").raise_for_status()
        yield "Deleting a slide that is in the snapshot", f"{1000 * (time.perf_counter() - started):.0f} ms", "", ""
    service.deployment.server.terminate()
    service.deployment.server.wait()
    yield restart(service, "The same start, straight after that")


def slide_searches(service: Service) -> Iterator[Row]:
    with service.client() as client:
        for method in METHODS:
            times_s = []
            for slide_id in 3 * list(service.queries.values()):
                started = time.perf_counter()
                assert len(hit_ids(client, slide_id, method)) == 10
                times_s.append(time.perf_counter() - started)
            yield latency(f"`{method}` over HTTP", times_s, 50)


def region_searches(service: Service) -> Row:
    """All that follows the encoder pass: the binary scan, reading features, re-ranking and the reply."""
    with service.archive.read() as session:
        recipe_key = str(state_of(session).recipe_key)
        bags = load_bags(session, recipe_key, service.queries.keys())
    times_s = []
    for key, slide_id in service.queries.items():
        embedded = Embedded(recipe_key, {20: placed(bags[key][20].features[:REGION_PATCHES])})
        started = time.perf_counter()
        assert len(search_patches(service.archive, embedded, slide_id, SearchOptions()).hits) == 10
        times_s.append(time.perf_counter() - started)
    return latency("Region of four patches, in process with re-ranking", times_s[1:], 100)


def during_changes(service: Service, seconds: float) -> Row:
    """Copies of a query slide, which are its best hit while they exist, are added and deleted under the clients."""
    (key, labels, bags), *_ = next(Grower(RealBags()).bags(range(-QUERIES, 0)))
    query, added, deleted = next(iter(service.queries.values())), set(), []
    ends = time.monotonic() + seconds

    def search(method: str) -> Any:
        searches = errors = ghosts = copies_seen = 0
        with service.client() as client:
            while time.monotonic() < ends:
                already_deleted = set(deleted)
                try:
                    hits = hit_ids(client, query, method)
                except httpx.HTTPError:
                    hits, errors = set(), errors + 1
                searches, ghosts = searches + 1, ghosts + len(hits & already_deleted)
                copies_seen += len(hits & added)
        return np.array([searches, errors, ghosts, copies_seen])

    with ThreadPoolExecutor(CLIENTS) as clients, service.client() as client:
        searching = [clients.submit(search, method) for method, _ in zip(cycle(METHODS), range(CLIENTS))]
        while time.monotonic() < ends:
            (copy,) = add_slides(service.archive, [(key, labels | {"patient": new_id()}, bags)], new_id())
            added.add(copy)
            assert copy in hit_ids(client, query, "single")
            client.delete(f"/slides/{copy}").raise_for_status()
            deleted.append(copy)
        searches, errors, ghosts, copies_seen = sum(each.result() for each in searching)
    measured = (
        f"{searches / seconds:.0f} searches a second while {len(deleted)} slides came and went (seen {copies_seen} "
        f"times); {errors} errors; {ghosts} deleted slides returned"
    )
    return f"{CLIENTS} clients", measured, "no errors, none returned", verdict(not errors and not ghosts)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    options = parser.parse_args()
    slides = 400 if options.quick else 100_000
    for database in options.only:
        with deployed(slides, database) as archive:
            if options.prepare:
                continue
            url = archive.settings.database_url
            with Deployment(archive.settings.home, **({"database_url": url} if url else {})) as deployment:
                service = Service(archive, deployment)
                rows = [restart(service), *deletion(service), *slide_searches(service), region_searches(service)]
                rows.append(during_changes(service, seconds=2 if options.quick else 15))
            table(f"{slides:,} slides of 64 dimensions on {database}", ["", "Measured", "Target", ""], rows)


if __name__ == "__main__":
    main()
