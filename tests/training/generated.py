"""Slides whose class shows only in a fine texture and a coarse architecture together."""

from itertools import product

import cv2
import numpy as np

from parfocal.ingest.intake import add_reference
from parfocal.metadata.fields import Metadata
from parfocal.slides.synthetic import write_svs
from tests.support.archives import run_jobs

CLASSES = [f"{texture} {architecture}" for texture, architecture in product(("ribbed", "plain"), ("islands", "mass"))]
PATCH_PX = 64
_BLOCK_PX, _SIDE_PX = 2 * PATCH_PX, 8 * PATCH_PX
_HAEMATOXYLIN, _EOSIN = (110, 65, 160), (222, 140, 195)


def write_slides(folder, per_class):
    """The ribs, 2 um apart, average out at 5x. Any 10x or 20x tile is all dark or all light, and a quarter of them
    are dark in every slide: only a 5x tile shows whether the dark blocks lie apart or together."""
    folder.mkdir()
    ribs = np.tile([24, 24, -24, -24], _SIDE_PX // 4).astype(np.float32)
    for number, name in enumerate(CLASSES * per_class):
        random = np.random.default_rng(number)
        nuclei = cv2.GaussianBlur(random.normal(size=(_SIDE_PX, _SIDE_PX)), (0, 0), 2.5) > 0.09
        pixels = np.where(nuclei[..., None], _HAEMATOXYLIN, _EOSIN)
        one_of_four = [random.permutation([1, 0, 0, 0]).reshape(2, 2) for _ in range(4)]
        dark = (
            np.block([one_of_four[:2], one_of_four[2:]])
            if "islands" in name
            else np.kron(one_of_four[0], np.ones((2, 2)))
        )
        stain = np.kron((0.75 + 0.55 * dark).astype(np.float32), np.ones((_BLOCK_PX, _BLOCK_PX), np.float32))
        stain *= random.uniform(0.98, 1.02)
        light = 255 * (pixels / np.float32(255)) ** stain[..., None] + ribs[:, None] * ("ribbed" in name)
        write_svs(folder / f"{number:03} {name}.svs", light.clip(0, 255).astype(np.uint8), 0.5)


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
