"""Building a new generation beside the one in use, and swapping it in."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import delete, func, select

from parfocal.archive.bags import features_of, stream_bags
from parfocal.archive.descriptors import add_descriptors
from parfocal.archive.generations import Generation, median_vector
from parfocal.archive.handle import Archive
from parfocal.archive.recipes import stored_recipe
from parfocal.archive.storing import add_generation, covering, refit_if_doubled
from parfocal.db.database import state_of
from parfocal.db.tables.features import BagRow, DescriptorRow, GenerationRow
from parfocal.db.tables.slides import Slide
from parfocal.jobs.leases import Lease
from parfocal.search.entries import fit_scales
from parfocal_models.hashing import FIT_ROWS, fit_hasher

_SAMPLE_SLIDES = 10_000


def refit(archive: Archive, lease: Lease) -> None:
    with archive.read() as session:
        recipe_key = state_of(session).recipe_key
    if recipe_key is None or (generation_id := build_generation(archive, lease, recipe_key)) is None:
        return
    with lease.write() as session:
        state_of(session).generation_id = generation_id
        session.execute(delete(GenerationRow).where(GenerationRow.id != generation_id))
        row = session.get_one(GenerationRow, generation_id)
        lease.succeed(session, {"generation": generation_id, "bags": row.bags_fitted})
        refit_if_doubled(session, row)


def build_generation(archive: Archive, lease: Lease, recipe_key: str) -> int | None:
    """A generation that describes every slide and is ready to be swapped in, or None if there are no bags."""
    with lease.write() as session:
        # Whatever an interrupted refit left behind.
        session.execute(delete(GenerationRow).where(GenerationRow.id != state_of(session).generation_id))
    bags_fitted = _bag_counts(archive, recipe_key)
    if not bags_fitted:
        return None
    generation = _fit(archive, recipe_key, bags_fitted, lambda done: lease.report(0.5 * done))
    with lease.write() as session:
        # From this commit on, slides that are stored get their descriptors for both generations.
        row = add_generation(session, generation, bags_fitted)
    _describe_all(archive, lease, row.id, recipe_key)
    with lease.write() as session:
        session.get_one(GenerationRow, row.id).bags_added = _bag_counts(archive, recipe_key) - bags_fitted
    archive.live_index.prepare(row.id)
    return row.id


def _bag_counts(archive: Archive, recipe_key: str) -> Counter[str]:
    counts = select(BagRow.magnification, func.count()).where(BagRow.recipe_key == recipe_key)
    with archive.read() as session:
        return Counter({str(each): count for each, count in session.execute(counts.group_by(BagRow.magnification))})


def _slides_with_bags(archive: Archive, recipe_key: str, magnification: int | None = None) -> list[int]:
    """In order of fingerprint, which is as good as random and does not depend on the order of arrival."""
    bags = select(BagRow.slide_key).where(BagRow.recipe_key == recipe_key)
    if magnification is not None:
        bags = bags.where(BagRow.magnification == magnification)
    with archive.read() as session:
        return list(
            session.scalars(select(Slide.key).where(Slide.key.in_(bags)).order_by(Slide.fingerprint, Slide.key))
        )


def _fit(archive: Archive, recipe_key: str, bags_fitted: Counter[str], report: Callable[[float], None]) -> Generation:
    with archive.read() as session:
        method = archive.settings.hash_method or stored_recipe(session, recipe_key).hashing or "itq"
    hashers, medians = {}, {}
    for done, magnification in enumerate(sorted(map(int, bags_fitted))):
        report(done / len(bags_fitted))
        patches, medians[magnification] = _sample(archive, recipe_key, magnification)
        hashers[magnification] = fit_hasher(patches, method)
    return Generation(recipe_key, hashers, fit_scales(medians))


def _sample(archive: Archive, recipe_key: str, magnification: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Patches spread evenly over a bounded sample of slides, and those slides' medians."""
    keys = _slides_with_bags(archive, recipe_key, magnification)[:_SAMPLE_SLIDES]
    each = -(-FIT_ROWS // len(keys))
    patches, medians = [], []
    for batch in stream_bags(archive.database, recipe_key, keys):
        for bags in batch.values():
            if magnification in bags:
                features = bags[magnification].features.astype(np.float32)
                patches.append(features[np.linspace(0, len(features) - 1, min(each, len(features)), dtype=int)])
                medians.append(median_vector(features))
    return np.concatenate(patches), np.stack(medians)


def _describe_all(archive: Archive, lease: Lease, generation_id: int, recipe_key: str) -> None:
    keys, done = sorted(_slides_with_bags(archive, recipe_key)), 0
    for batch in stream_bags(archive.database, recipe_key, keys):
        with lease.write() as session:
            generation = covering(session, session.get_one(GenerationRow, generation_id), batch)
        descriptors = {key: generation.describe(features_of(bags)) for key, bags in batch.items()}
        # A slide stored meanwhile already has a newer descriptor, and a deleted one has no bags.
        described = select(DescriptorRow.slide_key).where(
            DescriptorRow.generation_id == generation_id, DescriptorRow.slide_key.in_(batch)
        )
        present = select(BagRow.slide_key).where(BagRow.recipe_key == recipe_key, BagRow.slide_key.in_(batch))
        with lease.write() as session:
            wanted = session.scalars(present.except_(described))
            add_descriptors(session, generation_id, {key: descriptors[key] for key in wanted})
        done += len(batch)
        lease.report(0.5 + 0.45 * done / len(keys))
