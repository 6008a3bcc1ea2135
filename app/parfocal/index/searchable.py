"""Storing slides' bags, which makes them searchable."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from parfocal.archive.bags import Bags, load_bags, replace_bags
from parfocal.db.base import AT_ONCE, now
from parfocal.db.changes import record_changes
from parfocal.db.database import state_of
from parfocal.db.tables.features import DescriptorRow, GenerationRow, RecipeRow
from parfocal.db.tables.jobs import Job
from parfocal.db.tables.slides import Slide
from parfocal.errors import SlideError
from parfocal.index.descriptors import add_descriptors
from parfocal.index.feature_lengths import Lengths, alike
from parfocal.index.generations import Generation, load_generation, median_vector
from parfocal.jobs.dispatch import wake_after_commit
from parfocal.jobs.queue import Priority, enqueue
from parfocal.search.entries import fit_scales
from parfocal.training.predictions import renew_predictions
from parfocal_models.hashing import Hasher, fit_hasher

REFIT_JOB = "refit"

_FIRST_FIT_ROWS = 2000
"""Keeps the first fit brief, as it runs inside a transaction."""
_FEW = 8
"""In a smaller archive each slide changes what is typical, so a hash fitted without it would misjudge it."""


def store_bags(session: Session, recipe_key: str, slides: Sequence[tuple[Slide, Bags]]) -> None:
    """Replace these slides' bags, and describe them in the generation in use and in any being built."""
    bags_by_key = {slide.key: bags for slide, bags in slides}
    recipe = session.get_one(RecipeRow, recipe_key)
    for bags in bags_by_key.values():
        check_dimensions(recipe, bags)
    replace_bags(session, recipe_key, bags_by_key)

    state = state_of(session)
    if state.generation_id is None:
        state.generation_id = add_generation(session, Generation(recipe_key), bags_fitted={}).id
    rows = session.scalars(select(GenerationRow).where(GenerationRow.recipe_key == recipe_key)).all()
    for row in rows:
        _describe(session, row, covering(session, row, bags_by_key), bags_by_key)
        added = Counter(str(each) for slide, bags in slides for each in bags if str(each) not in slide.patches)
        row.bags_added = dict(added + Counter(row.bags_added))
        if (
            row.id == state.generation_id
            and max((Counter(row.bags_fitted) + Counter(row.bags_added)).values(), default=0) < _FEW
        ):
            _fit_to_all(session, row)

    if recipe_key == state.recipe_key:
        for slide, bags in slides:
            slide.patches = {str(magnification): len(bag.features) for magnification, bag in sorted(bags.items())}
        record_changes(session, bags_by_key)
        renew_predictions(session, bags_by_key)
        if len(rows) == 1:
            refit_if_doubled(session, rows[0])


def check_dimensions(recipe: RecipeRow, bags: Bags) -> None:
    for magnification, bag in bags.items():
        found = bag.features.shape[1]
        if (expected := recipe.dimensions.get(str(magnification))) is None:
            recipe.dimensions = {**recipe.dimensions, str(magnification): found}
        elif found != expected:
            raise SlideError(
                "wrong_dimensions",
                f"It has {found} features a patch and the archive has {expected}. Compute it with the same encoder.",
            )


def add_generation(session: Session, generation: Generation, bags_fitted: Mapping[str, int]) -> GenerationRow:
    row = GenerationRow(bags_fitted=dict(bags_fitted))
    generation.write_to(row)
    session.add(row)
    session.flush()
    return row


def request_refit(session: Session, priority: Priority = Priority.UPKEEP) -> Job:
    return enqueue(session, REFIT_JOB, priority=priority, subject=REFIT_JOB)


def postpone_refit(session: Session, seconds: float) -> None:
    waiting = update(Job).where(Job.subject == REFIT_JOB, Job.status == "queued", Job.priority == Priority.UPKEEP.value)
    session.execute(waiting.values(run_after=now() + timedelta(seconds=seconds) if seconds else AT_ONCE))
    wake_after_commit(session, "bulk")


def refit_if_doubled(session: Session, row: GenerationRow) -> None:
    if has_doubled(row):
        request_refit(session)


def has_doubled(row: GenerationRow) -> bool:
    return any(added >= row.bags_fitted.get(magnification, 2) for magnification, added in row.bags_added.items())


def covering(session: Session, row: GenerationRow, bags_by_key: Mapping[int, Bags]) -> Generation:
    """The generation, given a rough hash for any magnification it has not met, so that search never waits for a fit."""
    generation = load_generation(session, row)
    for magnification in {each for bags in bags_by_key.values() for each in bags} - generation.hashers.keys():
        generation = replace(
            generation,
            hashers={**generation.hashers, magnification: _rough_hash(_at(magnification, bags_by_key))},
            scales={**generation.scales, magnification: 1.0},
        )
        generation.write_to(row)
        row.revision += 1
    return generation


def _fit_to_all(session: Session, row: GenerationRow) -> None:
    keys = session.scalars(select(DescriptorRow.slide_key).where(DescriptorRow.generation_id == row.id)).all()
    in_order = session.scalars(select(Slide.key).where(Slide.key.in_(keys)).order_by(Slide.fingerprint)).all()
    bags_by_key, before = load_bags(session, row.recipe_key, in_order), load_generation(session, row)
    features = {each: found for each in before.hashers if (found := _at(each, bags_by_key))}
    medians = {each: np.stack([median_vector(bag) for bag in found]) for each, found in features.items()}
    generation = replace(
        before,
        hashers=before.hashers | {each: _rough_hash(found) for each, found in features.items()},
        scales=before.scales | fit_scales(medians),
    )
    generation.write_to(row)
    row.revision += 1
    _describe(session, row, generation, bags_by_key)


def _describe(session: Session, row: GenerationRow, generation: Generation, bags_by_key: Mapping[int, Bags]) -> None:
    session.execute(
        delete(DescriptorRow).where(DescriptorRow.generation_id == row.id, DescriptorRow.slide_key.in_(bags_by_key))
    )
    add_descriptors(session, row.id, generation.describe_all(bags_by_key))


def _at(magnification: int, bags_by_key: Mapping[int, Bags]) -> list[NDArray[np.float32]]:
    """The bags to fit to."""
    found = [bags[magnification].features.astype(np.float32) for bags in bags_by_key.values() if magnification in bags]
    return list(compress(found, alike([Lengths.of(bag) for bag in found])))


def _rough_hash(features: Sequence[NDArray[np.float32]]) -> Hasher:
    patches = np.concatenate(features)
    return fit_hasher(patches[:: 1 + len(patches) // _FIRST_FIT_ROWS], "itq")
