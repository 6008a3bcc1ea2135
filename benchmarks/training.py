"""Every trainer by its command, at one size and at ten times that size, on inputs that none was tuned to."""

import json
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.interfaces import SLIDES, wide_features
from benchmarks.report import arguments, cached, table
from parfocal.slides.synthetic import KINDS, synthetic_image, write_synthetic_slide
from tests.support.deployment import Deployment
from tests.support.encoders import tiny_recipe

SLIDE_FILES = (12, 120)
PATCH_PX = 96

Timing = tuple[str, float]


def write_slides(folder: Path, count: int) -> None:
    (folder / "slides").mkdir()
    (folder / "overviews").mkdir()
    rows = ["slide,patient,diagnosis"]
    for number in range(count):
        kind = KINDS[number % 3]
        write_synthetic_slide(folder / f"slides/{number}.svs", number, kind, size_px=800)
        rows.append(f"{number},p{number},{kind}")
        overview = synthetic_image(number, kind, size_px=250, mpp=8)
        Image.fromarray(overview).save(folder / f"overviews/{number}.png")
        Image.fromarray((overview[..., 1] < 225).astype(np.uint8)).save(folder / f"overviews/{number}_mask.png")
    (folder / "slides/metadata.csv").write_text("\n".join(rows))


def timed(deployment: Deployment, *words: object) -> tuple[str, float]:
    started = time.perf_counter()
    return deployment.run(*words).stdout, time.perf_counter() - started


def classifiers(scratch: Path, features: Path) -> Iterator[Timing]:
    with Deployment(scratch / "features") as deployment:
        deployment.run("import-features", features, "--encoder", "wide")
        for kind in ("mil", "barcode"):
            printed, seconds = timed(deployment, "train", kind, "--repeats", 1, "--json")
            yield f"`train {kind} --repeats 1`", seconds
            identifier = json.loads(printed)["id"]
            yield f"`classifiers activate`, {kind}", timed(deployment, "classifiers", "activate", identifier)[1]


def networks(scratch: Path, folder: Path, count: int) -> Iterator[Timing]:
    with Deployment(scratch / "slides", recipe=tiny_recipe(scratch, patch_px=PATCH_PX, budget={20: 4})) as deployment:
        deployment.run("index", folder / "slides")
        briefly = "--epochs", 1, "--tiles-per-slide", 8, "--batch-size", 16
        yield "`train encoder --layers all`", timed(deployment, "train", "encoder", "--layers", "all", *briefly)[1]
        yield "`train byol`", timed(deployment, "train", "byol", *briefly)[1]
        steps = "--steps", count // 2, "--crop-px", 128
        yield "`train tissue`", timed(deployment, "train", "tissue", folder / "overviews", "--mpp", 8, *steps)[1]


def main() -> None:
    options = arguments(__doc__).parse_args()
    sizes = list(zip(SLIDES, SLIDE_FILES, strict=True))[: 1 if options.quick else None]
    inputs = [(wide_features(bags), cached(f"to-train-{n}", partial(write_slides, count=n)), n) for bags, n in sizes]
    if options.prepare:
        return
    columns = []
    for features, folder, count in inputs:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(dict([*classifiers(Path(scratch), features), *networks(Path(scratch), folder, count)]))
    small, large = columns[0], columns[-1]
    table(
        "Seconds to train, at two sizes",
        ["Command", "Small", "Ten times the slides", "Growth"],
        [[name, f"{small[name]:.1f}", f"{large[name]:.1f}", f"{large[name] / small[name]:.1f}x"] for name in small],
    )


if __name__ == "__main__":
    main()
