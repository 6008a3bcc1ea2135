"""Slides whose class shows only in a fine texture and a coarse architecture together."""

from itertools import product

import numpy as np

from parfocal.archive.intake import add_reference
from parfocal.archive.metadata import Metadata
from parfocal.slides.synthetic import synthetic_image, write_svs
from tests.support.archives import run_jobs

CLASSES = [f"{texture} {architecture}" for texture, architecture in product(("ribbed", "plain"), ("islands", "mass"))]
SIDE_PX = 1792
_BLOCK_PX = 448


def write_slides(folder, per_class):
    """The ribs, 2 um apart, average out at 5x. Any 10x or 20x tile is all dark or all light, and a quarter of them
    are dark in every slide: only a 5x tile shows whether the dark blocks lie apart or together."""
    folder.mkdir()
    tissue = synthetic_image(0, "small-cell nests", 1400)[252:-252, 252:-252]
    ribs = np.tile([1.25, 1.25, 0.75, 0.75], SIDE_PX // 4).astype(np.float32)
    for number, name in enumerate(CLASSES * per_class):
        random = np.random.default_rng(number)
        pixels = np.roll(np.tile(np.rot90(tissue, random.integers(4)), (2, 2, 1)), random.integers(896, size=2), (0, 1))
        one_of_four = [random.permutation([1, 0, 0, 0]).reshape(2, 2) for _ in range(4)]
        dark = (
            np.block([one_of_four[:2], one_of_four[2:]])
            if "islands" in name
            else np.kron(one_of_four[0], np.ones((2, 2)))
        )
        shade = np.kron((0.8 - 0.35 * dark).astype(np.float32), np.ones((_BLOCK_PX, _BLOCK_PX), np.float32))
        shade *= random.uniform(0.98, 1.02) * (ribs if "ribbed" in name else 1)
        write_svs(folder / f"{number:03} {name}.svs", (pixels * shade[..., None]).clip(0, 255).astype(np.uint8), 0.5)


def index(archive, paths):
    """Each slide is a patient of its own, and its name ends with its diagnosis. Returns the slides."""
    slides = [
        add_reference(archive, str(path), Metadata(patient=path.stem[:3], diagnosis=path.stem[4:])).slide
        for path in paths
    ]
    run_jobs(archive)
    return slides


def trained(archive, client, **settings):
    """The result of a training job."""
    started = client.post("/training", json=settings)
    assert started.status_code == 202, started.text
    run_jobs(archive)
    job = client.get(f"/jobs/{started.json()['id']}").json()
    assert job["status"] == "succeeded", job["error"]
    return job["result"]
