"""Past a limit comes a clear refusal, and the body is not read to its end."""

import asyncio
import json

import pytest

from tests.support.archives import client_for

MIB = 1024**2
PART = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.%s"\r\n\r\n'
FORM = "multipart/form-data; boundary=x"


def endless_request(client, path, content_type, start, **headers):
    """The status, the problem, and how many MiB of a body without end were taken."""
    headers = {"authorization": client.headers["Authorization"], "content-type": content_type, **headers}
    scope = {
        "type": "http",
        "method": "POST",
        "scheme": "http",
        "path": f"/api/v1{path}",
        "query_string": b"",
        "headers": [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()],
    }
    taken, sent = 0, []

    async def receive():
        nonlocal taken
        taken += 1
        assert taken < 1000
        return {"type": "http.request", "body": (start if taken == 1 else b"") + b" " * MIB, "more_body": True}

    async def send(message):
        sent.append(message)

    asyncio.run(client.app(scope, receive, send))
    return sent[0]["status"], json.loads(sent[1]["body"]), taken


@pytest.fixture
def archive(open_archive):
    return open_archive(max_upload_bytes=5 * MIB, max_image_bytes=3 * MIB)


@pytest.mark.parametrize(
    ("path", "content_type", "start", "setting", "most_mib"),
    [
        ("/search", "application/json", b"{", "PARFOCAL_MAX_JSON_BYTES", 1),
        ("/slides", "application/json", b"{", "PARFOCAL_MAX_JSON_BYTES", 1),
        ("/slides", FORM, PART % b"svs", "PARFOCAL_MAX_UPLOAD_BYTES", 5),
    ],
)
def test_a_body_is_cut_off_at_its_limit(archive, path, content_type, start, setting, most_mib):
    client = client_for(archive)
    status, problem, taken = endless_request(client, path, content_type, start)
    assert (status, problem["code"], taken) == (413, "too_large", most_mib)
    assert setting in problem["detail"]
    assert endless_request(client, path, content_type, start, content_length=str(10**12))[::2] == (413, 0)
    assert list(archive.settings.uploads.glob("[!.]*")) == []


def test_no_byte_of_an_upload_is_read_before_its_role_is_checked(archive):
    viewer = client_for(archive, "viewer")
    assert endless_request(viewer, "/slides", FORM, PART % b"svs")[::2] == (403, 0)
    assert endless_request(viewer, "/slides", FORM, PART % b"svs", authorization="")[::2] == (401, 0)


@pytest.mark.parametrize(
    "body", [json.dumps({"slide_id": "x", "k": 1001}), "[" * 200_000, '{"slide_id": "x", "k": 1' + "0" * 9000 + "}"]
)
def test_outsize_values_in_a_small_body_are_refused(archive, body):
    reply = client_for(archive).post("/search", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code in (400, 422)
    assert reply.headers["Content-Type"] == "application/problem+json"
