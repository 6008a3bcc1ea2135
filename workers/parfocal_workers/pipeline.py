"""The paper's pipeline: open a slide, find tissue, choose patches, read them and embed them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from parfocal.archive.bags import Bag, Bags
from parfocal.errors import SlideError
from parfocal.ingest.indexing_result import ProcessedSlide
from parfocal.settings import Settings
from parfocal.slides.patches import read_patches
from parfocal.slides.plan import Plan, coverage, plan_patches
from parfocal.slides.reader import SlideReader, open_slide
from parfocal.slides.tissue import find_tissue
from parfocal_models.encoders import Pause, load_encoders
from parfocal_models.recipes import Recipe
from parfocal_models.unet import load_tissue_model
from parfocal_workers.right_of_way import GiveWay
from parfocal_workers.watchdog import watchdog

_MOST_LOST = 0.1


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[step] = round(self.seconds[step] + time.perf_counter() - started, 4)


def process_slide(
    path: Path,
    recipe: Recipe,
    settings: Settings,
    report: Callable[[float], None],
    mpp: float | None = None,
    fallback_mpp: float | None = None,
) -> ProcessedSlide:
    load_encoders(recipe)  # A first download may take longer than the watchdog allows.
    segment = load_tissue_model(recipe.tissue_model).segment if recipe.tissue_model else None
    timed, give_way = Stopwatch(), GiveWay(settings)
    with watchdog(settings.stall_seconds) as still_alive, open_slide(path, mpp=mpp, fallback_mpp=fallback_mpp) as slide:

        def pause() -> None:
            give_way()
            still_alive()

        with timed("mask"):
            tissue = find_tissue(slide, segment, still_alive)
            plan = plan_patches(slide, tissue, recipe.sampling)
        bags = embed_plan(slide, plan, recipe, report, timed, pause)
        lost = _count_lost(plan, bags)
        kept = {magnification: bag.positions for magnification, bag in bags.items() if bag.positions is not None}
        facts = {name: getattr(slide, name) for name in ("mpp", "scale_source", "format", "width", "height")}
        facts |= {"coverage": coverage(kept, tissue), "quality": {**tissue.quality, "unreadable_patches": lost}}
        return ProcessedSlide(bags, facts, tissue.thumbnail_jpeg(), tissue.mask_png(), dict(timed.seconds))


def embed_plan(
    slide: SlideReader, plan: Plan, recipe: Recipe, report: Callable[[float], None], timed: Stopwatch, pause: Pause
) -> Bags:
    """Patches that cannot be decoded are left out. `read` times only the waiting: reading runs ahead in threads."""
    encoders = load_encoders(recipe)
    at_once = min(each.patches_at_once for each in encoders.values())
    batches = read_patches(slide, plan, recipe.sampling.patch_px, at_once)
    embedded: dict[int, dict[int, NDArray[np.float16]]] = defaultdict(dict)
    while True:
        with timed("read"):
            batch = next(batches, None)
        if batch is None:
            break
        with timed("embed"):
            features = encoders[batch.magnification].embed(batch.pixels, pause)
        embedded[batch.magnification].update(zip(map(int, batch.rows), features, strict=True))
        report(sum(map(len, embedded.values())) / sum(map(len, plan.values())))
    return {
        magnification: Bag(np.stack([rows[row] for row in sorted(rows)]), plan[magnification][sorted(rows)])
        for magnification, rows in sorted(embedded.items())
    }


def _count_lost(plan: Plan, bags: Bags) -> int:
    planned = sum(map(len, plan.values()))
    lost = planned - sum(len(bag.features) for bag in bags.values())
    if lost > _MOST_LOST * planned:
        raise SlideError(
            "corrupt_tiles",
            f"{lost} of {planned} patches could not be decoded. Copy or export the file from the scanner again.",
        )
    return lost
