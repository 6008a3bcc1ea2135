"""Schemathesis against every operation in the OpenAPI schema, as an administrator.

PARFOCAL_FUZZ_EXAMPLES=100 makes it a long run.
"""

import os
import socket
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread

import pytest
import requests
import schemathesis
import uvicorn
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core.control import SkipTest

from tests.support.archives import client_for, run_jobs
from tests.support.operations import cut_off_network, small_slide

EXAMPLES = int(os.environ.get("PARFOCAL_FUZZ_EXAMPLES", "4"))

schemathesis.serializer.alias("application/offset+octet-stream", "application/octet-stream")


@contextmanager
def served(app, archive):
    """A real HTTP server, and a worker for the queries that need the encoder. Yields the port."""
    server, stopping = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False)), Event()

    def answer_questions():
        while not stopping.wait(0.1):
            run_jobs(archive, "interactive")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threads = Thread(target=server.run, args=([listener],)), Thread(target=answer_questions)
        for thread in threads:
            thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            stopping.set()
            for thread in threads:
                thread.join()


@pytest.mark.filterwarnings("ignore")
def test_no_request_is_answered_with_a_server_error(open_archive, postgres, recipe, tmp_path, monkeypatch):
    """Each request goes to both databases, which refuse different values, and also with ids that exist."""
    monkeypatch.chdir(tmp_path)
    files = [small_slide(tmp_path / "share" / f"{seed}.svs", seed) for seed in range(3)]
    servers, faults, reached = {}, {}, set()

    def send(case):
        for port, (authorization, real_ids) in servers.items():
            request = case.as_transport_kwargs(f"http://127.0.0.1:{port}", {"Authorization": authorization})
            requests_to_send = [request]
            if named := real_ids.keys() & set(case.path_parameters or ()):
                path = case.operation.path.format_map(case.path_parameters | {name: real_ids[name] for name in named})
                requests_to_send.append(request | {"url": f"http://127.0.0.1:{port}{path}"})
            if isinstance(body := request.get("json"), dict) and "slide_id" in body:
                requests_to_send.append(request | {"json": body | {"slide_id": real_ids["slide_id"]}})
            for each in requests_to_send:
                reply = http.request(**each | {"allow_redirects": False})
                reached.add(case.operation.label)
                if reply.status_code >= 500:
                    faults[case.operation.label] = reply.text, each

    with ExitStack() as stack:
        for name, url in (("sqlite", None), ("postgres", postgres.new_database())):
            archive = open_archive(
                home=tmp_path / name, database_url=url, recipe=recipe, archive_roots=[files[0].parent]
            )
            client = client_for(archive)
            [accepted, *_] = [client.post("/slides", json={"path": str(file)}).json() for file in files]
            run_jobs(archive)
            real_ids = {"slide_id": accepted["slide"]["id"], "job_id": accepted["job"]["id"]}
            real_ids["key_id"] = client.post("/keys", json={"name": "spare"}).json()["id"]
            servers[stack.enter_context(served(client.app, archive))] = client.headers["Authorization"], real_ids
        cut_off_network(monkeypatch, servers)
        http = stack.enter_context(requests.Session())
        http.trust_env = False

        schema = schemathesis.openapi.from_dict(client.app.openapi())
        operations = [each.ok() for each in schema.get_all_operations()]
        quick = settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        for operation in sorted(operations, key=lambda each: each.method == "delete"):
            for mode in GenerationMode:
                # An operation that takes no input cannot be given a wrong one.
                with suppress(Unsatisfiable, SkipTest):
                    quick(given(operation.as_strategy(generation_mode=mode))(send))()

    assert faults == {}
    assert reached == {operation.label for operation in operations}
