import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from parfocal.db.base import now
from parfocal.db.events import emit
from parfocal.db.tables import Delivery, Event
from parfocal.hospital.webhooks.deliveries import deliver
from parfocal_workers.duties.housekeeping import prune
from tests.hospital.peers import Receiver, http_server
from tests.support.archives import add_bags, client_for, features_near, run_jobs


def subscribed(client, **settings):
    receiver = Receiver()
    webhook = client.post("/webhooks", json={"url": receiver.url, **settings}).raise_for_status().json()
    receiver.secret, receiver.id = webhook["secret"], webhook["id"]
    return receiver


def announce(archive, *slide_ids):
    with archive.write() as session:
        for slide_id in slide_ids:
            emit(session, "slide.ready", slide_id=slide_id)


def slide_ids(receiver):
    return sorted(event["data"]["slide_id"] for event in receiver.events)


def test_each_kind_of_event_is_verified_and_holds_only_ids(open_archive, recipe):
    archive = open_archive(recipe=recipe)
    client = client_for(archive)
    everything, faults = subscribed(client), subscribed(client, events=["slide.needs_attention"])
    accepted = client.post("/slides", files={"file": ("Smith.svs", b"no slide")}, data={"patient": "MRN-1"}).json()
    run_jobs(archive)
    announce(archive, "another")
    with everything.listening(), faults.listening():
        deliver(archive)

    slide_id, job_id = accepted["slide"]["id"], accepted["job"]["id"]
    assert {event["type"]: event["data"] for event in everything.events} == {
        "slide.ready": {"slide_id": "another"},
        "slide.needs_attention": {"slide_id": slide_id, "status": "failed", "code": faults.events[0]["data"]["code"]},
        "job.finished": {"job_id": job_id, "kind": "index", "status": "failed"},
    }
    assert faults.events == everything.of_type("slide.needs_attention")
    assert everything.secret not in client.get("/webhooks").text


def test_a_receiver_that_was_down_gets_every_event_once_from_several_supervisors(archive, caplog):
    client = client_for(archive)
    down, up = subscribed(client), subscribed(client)
    wanted = sorted(map(str, range(12)))
    announce(archive, *wanted)
    with up.listening():
        for _ in range(3):
            deliver(archive)
    assert slide_ids(up) == wanted
    view = client.get("/webhooks").json()["items"][0]
    assert (view["waiting"], "cannot be reached" in view["last_error"]) == (12, True)

    with down.listening(), ThreadPoolExecutor(3) as pool:
        list(pool.map(deliver, [archive] * 6))
    assert slide_ids(down) == wanted
    assert [(each["waiting"], each["last_error"]) for each in client.get("/webhooks").json()["items"]] == [
        (0, None)
    ] * 2
    assert down.secret not in caplog.text


@pytest.mark.parametrize("status", [307, 400, 500])
def test_a_refused_event_holds_no_other_back_and_is_retried_later_under_its_id(open_archive, status):
    archive = open_archive(retry_seconds=600)
    client = client_for(archive)
    receiver = subscribed(client)
    receiver.status_for = lambda event: status if event["data"]["slide_id"] == "a" else 200
    announce(archive, "a", "b")
    with receiver.listening():
        deliver(archive)
        deliver(archive)
        assert (slide_ids(receiver), len(receiver.attempts)) == (["b"], 2)
        receiver.status_for = lambda _: 200
        client.post(f"/webhooks/{receiver.id}/retry").raise_for_status()
        deliver(archive)
    assert (slide_ids(receiver), len(set(receiver.attempts))) == (["a", "b"], 2)


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        ((204, {}, b""), 1),
        ((200, {"Content-Length": "2"}, b"{}"), 1),
        ((200, {"Content-Length": "9", "Connection": "close"}, b"cut"), 3),
    ],
)
def test_a_backlog_shares_a_connection_and_only_the_status_counts(open_archive, reply, connections):
    archive, ports = open_archive(), []
    client = client_for(archive)
    with http_server(lambda request, _: ports.append(request.client_address[1]) or reply, protocol="HTTP/1.1") as url:
        client.post("/webhooks", json={"url": url}).raise_for_status()
        announce(archive, "a", "b", "c")
        deliver(archive)
    assert (len(ports), len(set(ports)), client.get("/webhooks").json()["items"][0]["waiting"]) == (3, connections, 0)


def test_a_long_backlog_is_sent_without_a_pause(open_archive, monkeypatch):
    monkeypatch.setattr("parfocal.hospital.webhooks.deliveries.BATCH_ROWS", 2)
    archive = open_archive()
    receiver = subscribed(client_for(archive))
    announce(archive, *"abcde")
    with receiver.listening():
        deliver(archive)
    assert slide_ids(receiver) == list("abcde")


def test_nothing_piles_up_without_a_webhook_or_behind_a_dead_one(open_archive):
    archive = open_archive()
    client = client_for(archive)

    def count(table):
        with archive.read() as session:
            return session.scalar(select(func.count()).select_from(table))

    announce(archive, *map(str, range(1200)))
    deliver(archive)
    assert (count(Event), count(Delivery)) == (0, 0)

    announce(archive, "before the webhook")
    subscribed(client)
    slide_id = add_bags(archive, "Smith", features_near(1, 1), patient="MRN-1")
    deliver(archive)
    with archive.write() as session:
        assert [json.loads(body)["data"] for body in session.scalars(select(Delivery.body))] == [{"slide_id": slide_id}]
        session.execute(update(Delivery).values(created_at=now() - timedelta(days=31)))
    prune(archive)
    assert count(Delivery) == 0
