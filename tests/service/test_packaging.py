import json
import os
import site
import subprocess
import sys
import zipfile
from pathlib import Path

from parfocal.slides.synthetic import write_synthetic_slide

CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_indexes_and_searches_outside_the_checkout(tmp_path, recipe):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, CHECKOUT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    assert "parfocal/web/static/vendor/openseadragon/openseadragon.min.js" in zipfile.ZipFile(wheel).namelist()

    # The new environment borrows this one's dependencies as a plain folder, whose link to the checkout is not followed.
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--quiet", "--no-deps", wheel]
    subprocess.run(install, check=True)
    (next(venv.glob("lib/*/site-packages")) / "dependencies.pth").write_text(site.getsitepackages()[0])

    def run(program, *arguments):
        environment = {
            **os.environ,
            "PARFOCAL_HOME": str(tmp_path / "home"),
            "PARFOCAL_RECIPE": recipe,
            "PYTHONPATH": "",
        }
        return subprocess.check_output([venv / "bin" / program, *arguments], cwd=tmp_path, env=environment, text=True)

    assert run("python", "-c", "import parfocal_workers; print(parfocal_workers.__file__)").startswith(str(venv))
    run("parfocal", "index", *(write_synthetic_slide(tmp_path / f"{seed}.svs", seed) for seed in (1, 2)))
    assert json.loads(run("parfocal", "search", "1", "--json"))["hits"][0]["slide"]["name"] == "2.svs"
