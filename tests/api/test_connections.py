"""Clients that stall, against a server of the test's own."""

import resource
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from parfocal.api import connections
from tests.support.archives import client_for
from tests.support.browser import serving
from tests.support.deployment import Deployment

HALF_SENT = {
    "nothing": b"",
    "half the headers": b"GET /healthz HTTP/1.1\r\nHost: x\r\n",
    "half the body of an open route": b"POST /sign-in HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n{",
    "half a refused body": b"POST /api/v1/slides HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n{",
    "half a second request": b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /healthz HTTP/1.1\r\nA: ",
}


@pytest.fixture
def site(open_archive, monkeypatch):
    monkeypatch.setattr(connections, "ANONYMOUS_SECONDS", 1)
    monkeypatch.setattr(connections, "_LOOK_SECONDS", 0.05)
    archive = open_archive()
    with serving(archive) as url:
        yield ("127.0.0.1", urlsplit(url).port), client_for(archive).headers["Authorization"]


def search_head(authorization, length):
    head = f"POST /api/v1/search HTTP/1.1\r\nHost: x\r\nAuthorization: {authorization}\r\nContent-Length: {length}\r\n"
    return f"{head}Content-Type: application/json\r\n\r\n".encode()


def wait_for_the_end(connection, trickle=b""):
    connection.settimeout(0.1)
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            connection.sendall(trickle)
            if not connection.recv(65536):
                return True
        except TimeoutError:
            continue
        except ConnectionError:
            return True
    return False


@pytest.mark.parametrize("sent", HALF_SENT)
def test_a_half_sent_request_without_a_key_is_ended_even_if_it_trickles(site, sent):
    with socket.create_connection(site[0]) as connection:
        connection.sendall(HALF_SENT[sent])
        assert wait_for_the_end(connection, trickle=b"" if sent == "nothing" else b"a")


def test_a_known_caller_may_be_slow_but_not_silent(site, monkeypatch):
    address, authorization = site
    with socket.create_connection(address) as connection:
        connection.sendall(search_head(authorization, 2) + b"{")
        time.sleep(2)
        connection.sendall(b"}")
        assert connection.recv(12) == b"HTTP/1.1 422"
    monkeypatch.setattr(connections, "STALL_SECONDS", 1)
    with socket.create_connection(address) as connection:
        connection.sendall(search_head(authorization, 2) + b"{")
        assert wait_for_the_end(connection)


def test_endless_headers_are_cut_off(site, monkeypatch):
    monkeypatch.setattr(connections, "ANONYMOUS_SECONDS", 600)
    with socket.create_connection(site[0]) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nCookie: ")
        assert wait_for_the_end(connection, trickle=b"a" * 30_000)


def test_more_half_sent_requests_than_the_server_may_have_files_keep_nobody_out(tmp_path):
    with Deployment(tmp_path / "home") as deployment, ExitStack() as held:
        psutil.Process(deployment.serve().pid).rlimit(resource.RLIMIT_NOFILE, (256, 256))
        client, address = deployment.client(), ("127.0.0.1", deployment.port)
        slow = held.enter_context(socket.create_connection(address))
        slow.sendall(search_head(client.headers["Authorization"], 2) + b"{")
        assert client.get("/slides").status_code == 200
        for number in range(400):
            held.enter_context(socket.create_connection(address)).sendall(HALF_SENT["half the headers"])
            if number % 50 == 49:
                assert httpx.get(f"{deployment.url}/healthz", timeout=60).status_code == 200
        assert client.get("/slides").status_code == 200
        slow.sendall(b"}")
        assert slow.recv(12) == b"HTTP/1.1 422"
