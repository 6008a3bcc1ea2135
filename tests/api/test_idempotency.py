import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from fastapi import Request
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select, update

from parfocal.api.idempotency import _Fingerprint
from parfocal.db.base import now
from parfocal.db.tables import IdempotentRequest
from tests.support.archives import client_for


def upload(client, key, content=b"pixels", **metadata):
    return client.post("/slides", files={"file": ("a.svs", content)}, data=metadata, headers={"Idempotency-Key": key})


def slide_count(client):
    return len(client.get("/slides").json()["items"])


def test_a_repeat_gets_the_first_reply_and_creates_nothing(archive):
    client, large = client_for(archive), bytes(3_000_000)
    first, again = (upload(client, "k", large, patient="MRN-1") for _ in range(2))
    assert (again.status_code, again.json(), again.headers["Location"]) == (
        202,
        first.json(),
        first.headers["Location"],
    )
    assert ["Idempotency-Replayed" in reply.headers for reply in (first, again)] == [False, True]
    for other in (upload(client, "k", large[:-1] + b"x", patient="MRN-1"), upload(client, "k", large, patient="MRN-2")):
        assert other.json()["code"] == "idempotency_key_reused"
    assert slide_count(client) == 1
    with archive.read() as session:
        assert b"MRN-1" not in session.scalar(select(IdempotentRequest.reply))


def test_repeats_that_overlap_create_one_slide(archive):
    client = client_for(archive)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: upload(client, "k"), range(4)))
    assert {reply.json().get("code") for reply in replies} <= {None, "request_in_progress"}
    assert slide_count(client) == 1


def test_a_key_is_one_callers_is_freed_by_a_refusal_and_expires(open_archive):
    archive = open_archive()
    client = client_for(archive)
    assert upload(client, "k", mpp="wide").status_code == 422
    assert [upload(each, "k").status_code for each in (client, client_for(archive))] == [202, 202]
    with archive.write() as session:
        session.execute(update(IdempotentRequest).values(expires_at=now() - timedelta(seconds=1)))
    assert upload(client, "k", b"other pixels").status_code == 202
    assert slide_count(client) == 3
    assert upload(client, "k" * 256).json()["code"] == "bad_idempotency_key"


def test_a_secret_is_not_shown_again(open_archive):
    client = client_for(open_archive())
    request = {"json": {"url": "http://127.0.0.1/events"}, "headers": {"Idempotency-Key": "k"}}
    first, again = (client.post("/webhooks", **request).json() for _ in range(2))
    assert ("secret" in first, again["code"]) == (True, "already_created")
    assert len(client.get("/webhooks").json()["items"]) == 1


def test_only_a_real_secret_is_withheld(open_archive):
    client = client_for(open_archive())
    first, again = (upload(client, "slide", patient="pf_1", site="whsec_") for _ in range(2))
    assert again.json() == first.json()
    first, again = (client.post("/keys", json={"name": "lis"}, headers={"Idempotency-Key": "key"}) for _ in range(2))
    assert ("key" in first.json(), again.json()["code"]) == (True, "already_created")


@given(st.lists(st.binary(max_size=30), max_size=4), st.integers(1, 50), st.integers(1, 50))
def test_a_request_is_recognised_whatever_its_boundary_and_packets(parts, first_size, second_size):
    def fingerprint(boundary, packet_size):
        body = boundary.join(parts)
        packets = [body[start : start + packet_size] for start in range(0, len(body), packet_size)]

        async def receive():
            return {"type": "http.request", "body": packets.pop(0) if packets else b"", "more_body": bool(packets)}

        headers = [(b"content-type", b"multipart/form-data; boundary=" + boundary)]
        seen = _Fingerprint(Request({"type": "http", "path": "/", "query_string": b"", "headers": headers}), receive)
        asyncio.run(seen.drain())
        return seen.hexdigest()

    assert fingerprint(b"9f3c1a77e2", first_size) == fingerprint(b"----another5b1d08", second_size)
