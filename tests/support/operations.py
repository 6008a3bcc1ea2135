"""What the tests of faults, backups, deletion and access share."""

import errno
import json
import re
import socket

from fastapi.routing import iter_route_contexts
from sqlalchemy import select
from typer.testing import CliRunner

from parfocal.cli.main import app
from parfocal.db.base import Base
from parfocal.db.tables import Slide
from parfocal.errors import ParfocalError
from parfocal.queries.requests import SearchRequest
from parfocal.queries.search import search
from parfocal.slides.synthetic import write_synthetic_slide
from tests.support.archives import add_bags, features_near

SMALL_PX = 512


def small_slide(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_synthetic_slide(path, seed, size_px=SMALL_PX)


def add_labelled(archive, count):
    return [
        add_bags(archive, f"slide-{n}", features_near(n % 3, n), patient=f"P{n // 2}", diagnosis=f"Kind {n % 3}")
        for n in range(count)
    ]


def rankings(archive, every=1):
    """Names, distances and votes for slides' searches by both methods, which do not depend on ids."""
    with archive.read() as session:
        slides = session.execute(select(Slide.name, Slide.id).where(Slide.status == "ready").order_by(Slide.name)).all()
    found = {}
    for name, slide_id in slides[::every]:
        for method in ("single", "multi"):
            reply = search(archive, SearchRequest(slide_id=slide_id, method=method))
            assert reply.hits
            found[name, method] = [(hit.slide.name, hit.distance) for hit in reply.hits], reply.votes
    return found


def all_rows(archive):
    with archive.read() as session:
        return {
            table.name: session.execute(select(table).order_by(*table.primary_key)).all()
            for table in Base.metadata.sorted_tables
        }


def routes_of(app):
    """Every method and path template that the app answers, whether or not its schema shows them."""
    return sorted({(method, route.path) for route in iter_route_contexts(app.routes) for method in route.methods or ()})


def filled(path, **values):
    return re.sub(r"\{(\w+)[^}]*\}", lambda match: values.get(match[1], "20"), path)


def cut_off_network(monkeypatch, own_ports=()):
    """Made-up URLs and model names must lead nowhere. The Postgres driver has sockets of its own."""
    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def own(host, port, *rest):
        if host != "127.0.0.1" or port not in own_ports:
            raise OSError(errno.ENETUNREACH, "This test has no network")
        return host, port, *rest

    monkeypatch.setattr(socket.socket, "connect", lambda self, address: connect(self, own(*address)))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **options: look_up(*own(*address), **options))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def command(archive, *arguments, status=0):
    """Run a command in this process. A refusal is returned as its error."""
    environment = {"PARFOCAL_DATABASE_URL": None, **archive.settings.as_environment()}
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, prog_name="parfocal")
    if isinstance(result.exception, ParfocalError):
        assert status == 2, result.exception
        return result.exception
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    assert status in (None, result.exit_code), result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def put_case(client, accession, **fields):
    return client.put(f"/cases/{accession}", json={"updated_at": "2026-01-01T00:00:00Z", **fields})
