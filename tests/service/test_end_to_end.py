"""The main job through real processes: embedded, and by docker-compose.yml's commands on Postgres and Celery."""

from pathlib import Path

import pytest
import yaml

from parfocal.slides.synthetic import write_synthetic_slide
from tests.support.deployment import Deployment, finished_job
from tests.support.servers import Redis

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]


@pytest.fixture(params=["embedded", "production"])
def client(request, tmp_path, recipe):
    if request.param == "embedded":
        with Deployment(tmp_path / "home", recipe=recipe) as deployment:
            deployment.serve()
            yield deployment.client()
        return
    database_url = request.getfixturevalue("postgres").new_database()
    with (
        Redis() as redis,
        Deployment(tmp_path / "home", recipe=recipe, database_url=database_url, broker_url=redis.url) as deployment,
    ):
        deployment.run(*SERVICES["migrate"]["command"])
        for service in ("bulk", "bulk", "interactive"):
            deployment.start(*SERVICES[service]["command"])
        deployment.serve()
        yield deployment.client()


def test_upload_job_search_delete(client, tmp_path):
    ids, jobs = {}, []
    for name, seed, kind in [("query", 1, 0), ("alike", 2, 0), ("other", 3, 3)]:
        path = write_synthetic_slide(tmp_path / f"{name}.svs", seed, kind)
        reply = client.post("/slides", files={"file": (path.name, path.read_bytes())}, data={"patient": name})
        assert reply.status_code == 202, reply.text
        ids[name] = reply.json()["slide"]["id"]
        jobs.append(reply.json()["job"]["id"])
    assert [finished_job(client, job)["status"] for job in jobs] == ["succeeded"] * 3

    slide = client.get(f"/slides/{ids['query']}").json()
    assert (slide["status"], slide["mpp"], set(slide["patches"])) == ("ready", 0.5, {"5", "10", "20"})
    patches = client.get(f"/slides/{ids['query']}/patches", params={"magnification": 10}).json()["items"]
    assert len(patches) == slide["patches"]["10"]
    assert {patch["size"] for patch in patches} == {448}

    def found(**options):
        reply = client.post("/search", json={"slide_id": ids["query"], **options}).raise_for_status()
        return [hit["slide"]["name"] for hit in reply.json()["hits"]]

    assert found(method="single") == found(method="multi") == ["alike.svs", "other.svs"]
    assert sorted(found(region={"x": 500, "y": 500, "width": 900, "height": 900})) == ["alike.svs", "other.svs"]

    assert client.delete(f"/slides/{ids['alike']}").status_code == 204
    assert found(method="single") == found(method="multi") == ["other.svs"]
    assert client.get(f"/slides/{ids['alike']}").json()["code"] == "slide_not_found"
    assert {folder.name for folder in (tmp_path / "home/uploads").iterdir()} >= {ids["query"], ids["other"]}
    assert not (tmp_path / "home/uploads" / ids["alike"]).exists()
