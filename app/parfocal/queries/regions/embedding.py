"""Turning a region or a picture into query patches, with the encoder on the interactive lane."""

from collections.abc import Mapping
from dataclasses import dataclass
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
from parfocal.queries.requests import Region, SearchOptions
from parfocal.queries.scope import magnifications_of
from parfocal.viewing.readers import Readers, SlideSource, reindexed_if_changed
from parfocal_models.recipes import Recipe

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
