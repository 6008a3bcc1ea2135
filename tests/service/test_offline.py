from parfocal.slides.synthetic import write_synthetic_slide
from tests.support.deployment import Deployment

# Every Python process that the commands start loads this, and notes each host that it looks up or connects to.
WATCH_NETWORK = """
import sys

def note(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        with open({log!r}, "a") as log:
            print(arguments[0] if event == "socket.getaddrinfo" else arguments[1][0], file=log)

sys.addaudithook(note)
"""


def test_once_the_weights_are_downloaded_nothing_leaves_the_machine(tmp_path):
    hosts = tmp_path / "hosts"
    (tmp_path / "sitecustomize.py").write_text(WATCH_NETWORK.format(log=str(hosts)))
    with Deployment(tmp_path / "home", recipe="dinov2-small") as deployment:
        deployment.run("download", "dinov2-small")
        deployment.environment["PYTHONPATH"] = str(tmp_path)
        deployment.serve()
        deployment.run(
            "index", *(write_synthetic_slide(tmp_path / f"{seed}.svs", seed, size_px=600) for seed in (1, 2))
        )
        assert len(deployment.json("search", "1")["hits"]) == 1
    assert set(hosts.read_text().split() if hosts.exists() else ()) <= {"127.0.0.1"}
