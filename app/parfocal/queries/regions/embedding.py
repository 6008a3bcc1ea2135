"""A query's patches: a region's or a picture's, embedded on the interactive lane, and those of ticked hits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import orjson
from numpy.typing import NDArray
from sqlalchemy.orm import Session

from parfocal.archive.bags import Bag, Bags
from parfocal.archive.handle import Archive
from parfocal.archive.packing import by_magnification, pack, unpack
from parfocal.archive.recipes import current_recipe
from parfocal.archive.slides import get_slide
from parfocal.errors import Conflict
from parfocal.jobs import kinds
from parfocal.jobs.awaited import run_and_wait
from parfocal.queries.regions.patch_distances import cosine_distances
from parfocal.queries.regions.patches import all_patches
from parfocal.queries.requests import Example, Region, SearchOptions
from parfocal.queries.scope import magnifications_of
from parfocal.viewing.readers import Readers, SlideSource, reindexed_if_changed
from parfocal_models.recipes import Recipe
from parfocal_models.vectors import unit_rows

Features = Mapping[int, NDArray[np.float16]]
Patches = Mapping[int, NDArray[np.uint8]]


@dataclass(frozen=True)
class Embedded:
    recipe_key: str
    bags: Bags


def embed_region(archive: Archive, slide_id: str, region: Region, options: SearchOptions) -> Embedded:
    with archive.read() as session:
        slide = get_slide(session, slide_id)
        source = SlideSource.of(session, archive.settings, slide)
        recipe = _recipe_with_encoder(session)
    payload = {
        "recipe_key": recipe.key,
        "source": source._replace(path=source.path.absolute())._asdict(),
        "content": slide.fingerprint,
        "region": region.model_dump(),
        "magnifications": magnifications_of(recipe.encoders, options, []),
    }
    with reindexed_if_changed(archive, slide):
        return _remembered(archive, orjson.dumps(payload, default=str))


@lru_cache(maxsize=64)
def _remembered(archive: Archive, payload: bytes) -> Embedded:
    """Changing a filter, ticking a hit or asking why it matched needs no second pass of the encoder."""
    return _embedded(archive, orjson.loads(payload))


def embed_image(
    archive: Archive, readers: Readers, image: bytes, magnification: float, options: SearchOptions
) -> tuple[Embedded, Patches]:
    """Only the few patches reach the database, and only until they are answered."""
    with archive.read() as session:
        recipe = _recipe_with_encoder(session)
    wanted = magnifications_of(recipe.encoders, options, [])
    limit = archive.settings.max_image_pixels
    patches = readers.run("image_patches", image, magnification, wanted, recipe.sampling.patch_px, limit)
    return _embedded(archive, {"recipe_key": recipe.key}, pack({"pixels": patches})), patches


def with_example_patches(session: Session, recipe_key: str, query: Features, examples: Sequence[Example]) -> Features:
    """From each example, its patches at the matched region, or else those nearest to the query's."""
    parts = {each: [features] for each, features in query.items()}
    dimensions = {each: features.shape[1] for each, features in query.items()}
    for example in examples:
        key = get_slide(session, example.slide_id).key
        for each, bag in all_patches(session, recipe_key, [key], dimensions).get(key, {}).items():
            if example.region and bag.positions is not None:
                bag = replace(bag, features=bag.features[_overlapping(bag.positions, example.region)])
            if len(bag.features):
                parts[each].append(bag.features[cosine_distances(unit_rows(query[each]), bag).argmin(axis=1)])
    return {each: np.concatenate(features) for each, features in parts.items()}


def _overlapping(positions: NDArray[np.int32], region: Region) -> NDArray[np.bool_]:
    """Patches that share at least half of the smaller one's width and height with the region."""
    start, extent = np.array([region.x, region.y]), np.array([region.width, region.height])
    corners, sides = positions[:, :2], positions[:, 2:]
    shared = np.minimum(corners + sides, start + extent) - np.maximum(corners, start)
    return np.asarray((2 * shared >= np.minimum(sides, extent)).all(axis=1))


def _recipe_with_encoder(session: Session) -> Recipe:
    if (recipe := current_recipe(session)) is None:
        raise Conflict("archive_empty", "No slide is indexed yet. Run `parfocal index`, or let it finish.")
    if not recipe.encoders:
        raise Conflict("no_encoder", "This archive holds imported features, so only whole slides can be searched.")
    return recipe


def _embedded(archive: Archive, payload: kinds.EmbedQueryPayload, attachment: bytes | None = None) -> Embedded:
    seconds = archive.settings.interactive_seconds
    answer = unpack(run_and_wait(archive.database, kinds.EMBED_QUERY, payload, seconds=seconds, attachment=attachment))
    positions = by_magnification(answer.get("positions", {}))
    bags = {each: Bag(features, positions.get(each)) for each, features in by_magnification(answer["features"]).items()}
    return Embedded(payload["recipe_key"], bags)
