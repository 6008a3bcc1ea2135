"""Tiles for the encoder trainers, read from the slides' files as they are needed."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial

import numpy as np

from parfocal.archive.handle import Archive
from parfocal.db.tables import Slide
from parfocal.errors import Conflict, SlideError
from parfocal.slides.patches import read_patch
from parfocal.slides.plan import plan_patches
from parfocal.slides.pool import SlidePool
from parfocal.slides.pyramid import CorruptTile
from parfocal.slides.reader import SlideReader
from parfocal.slides.tissue import find_tissue
from parfocal.viewing.readers import SlideSource
from parfocal_models.recipes import Recipe
from parfocal_models.training.runs import Arrays, TrainingRun
from parfocal_models.training.splits import Indices
from parfocal_models.training.tiles import OPEN_SLIDES, Pixels, TileSource
from parfocal_models.unet import load_tissue_model
from parfocal_workers.jobs.training.cohorts import SLIDE_GONE

_MOST_TILES_PER_SLIDE = 5000


@contextmanager
def tile_sources(
    archive: Archive, slide_keys: Sequence[int], recipe: Recipe, magnifications: Sequence[int], run: TrainingRun
) -> Iterator[dict[int, TileSource]]:
    """Tiles from all over each slide's tissue, not only the few that are indexed."""
    budget = dict.fromkeys(magnifications, _MOST_TILES_PER_SLIDE)
    sampling = recipe.sampling.model_copy(update={"budget": budget, "share": {}, "layout": "grid"})
    segment = load_tissue_model(recipe.tissue_model).segment if recipe.tissue_model else None
    with archive.read() as session:
        rows = [session.get(Slide, key) for key in slide_keys]
        files = [SlideSource.of(session, archive.settings, row) for row in rows if row]
    if len(files) < len(slide_keys):
        raise SLIDE_GONE

    def opened(number: int) -> AbstractContextManager[SlideReader]:
        return pool.open(**files[number]._asdict())

    def plan(number: int, stage: TrainingRun) -> Arrays:
        # A slide that has changed or become unreadable since it was indexed gives no tiles. The rest are trained on.
        with suppress(SlideError, Conflict), opened(number) as slide:
            planned = plan_patches(slide, find_tissue(slide, segment), sampling)
            return {str(magnification): boxes for magnification, boxes in planned.items()}
        return {}

    def read(magnification: int, number: int, tiles: Indices) -> Pixels:
        pixels = []
        with opened(number) as slide:
            for x, y, size in plans[number][str(magnification)][tiles].tolist():
                with suppress(CorruptTile):
                    pixels.append(read_patch(slide, x, y, size, sampling.patch_px))
        return np.array(pixels, np.uint8).reshape(-1, sampling.patch_px, sampling.patch_px, 3)

    with closing(SlidePool(capacity=2 * OPEN_SLIDES)) as pool:
        plans = [run.step(number, len(files)).once(partial(plan, number)) for number in range(len(files))]
        yield {
            magnification: TileSource(
                partial(read, magnification),
                [np.arange(len(boxes.get(str(magnification), ()))) for boxes in plans],
                sampling.patch_px,
            )
            for magnification in magnifications
        }
