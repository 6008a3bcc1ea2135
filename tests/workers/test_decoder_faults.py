"""A file that crashes or hangs the decoder fails alone."""

import json

from tests.support.deployment import Deployment, finished_job
from tests.support.operations import filled, small_slide

# No file is known to do this to the real decoders, so every process's `open_slide` is made to, in C.
SABOTAGE = """
import ctypes, faulthandler, importlib.machinery, os, resource, sys

os.nice = lambda _: 0  # A worker starved by other tests would look hung.

class Finder:
    def find_spec(self, name, path, target=None):
        if name != "parfocal.slides.reader":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_sabotage(module):
            execute(module)
            real = module.open_slide

            def open_slide(path, **options):
                if path.name == "crashes.svs":
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    faulthandler._sigsegv()
                if path.name == "hangs.svs":
                    ctypes.PyDLL(None).sleep(3600)  # Holds the interpreter lock.
                return real(path, **options)

            module.open_slide = open_slide

        spec.loader.exec_module = execute_and_sabotage
        return spec

sys.meta_path.insert(0, Finder())
"""


def test_a_file_that_crashes_or_hangs_the_decoder_fails_alone(tmp_path, recipe):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    with Deployment(
        tmp_path / "home", recipe=recipe, max_attempts=2, retry_seconds=0.01, stall_seconds=8
    ) as deployment:
        deployment.environment["PYTHONPATH"] = str(tmp_path)
        server = deployment.serve()
        client = deployment.client()
        pictures = [
            path.removeprefix("/api/v1")
            for path, methods in client.get(f"{deployment.url}/openapi.json").json()["paths"].items()
            if "{slide_id}" in path and "get" in methods
        ]

        def look_at(slide_id):
            for path in pictures:
                asked = {"x": 0, "y": 0, "width": 256, "height": 256} if path.endswith("picture") else {}
                reply = client.get(filled(path, slide_id=slide_id, level="9", column="0", row="0"), params=asked)
                assert reply.status_code < 500, path

        accepted = {}
        for seed, name in enumerate(("crashes", "hangs", "sound")):
            file = small_slide(tmp_path / f"{name}.svs", seed)
            accepted[name] = client.post("/slides", files={"file": (file.name, file.read_bytes())}).json()
            look_at(accepted[name]["slide"]["id"])

        for name, each in accepted.items():
            job = finished_job(client, each["job"]["id"])
            slide = client.get(f"/slides/{each['slide']['id']}").json()
            if name == "sound":
                assert slide["status"] == "ready"
            else:
                assert (slide["status"], slide["error"]["code"], job["attempts"]) == ("failed", "worker_lost", 2)
            look_at(slide["id"])
        assert server.poll() is None

    log = deployment.log.read_text()
    assert not any(f"{name}.svs" in log for name in accepted)
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert any(line.get("job_id") == accepted["sound"]["job"]["id"] for line in lines)
    assert any(line.get("request_id") and line.get("operation") == "add_slide" for line in lines)
