"""The indexing job, which turns a slide's file into its stored bags."""

import time
from pathlib import Path

from sqlalchemy.orm import Session

from parfocal.archive import contents
from parfocal.archive.bags import features_of
from parfocal.archive.deletion import drop_if_deleted
from parfocal.archive.handle import Archive
from parfocal.archive.packing import pack
from parfocal.archive.recipe_change import follow_indexing
from parfocal.archive.recipes import recipe_for_indexing
from parfocal.archive.status import mark_ready
from parfocal.archive.storing import store_bags
from parfocal.db.database import state_of
from parfocal.db.tables.slides import Preview, Slide
from parfocal.jobs.leases import Lease
from parfocal.jobs.queue import Priority, finish
from parfocal_models.encoders import load_encoders
from parfocal_models.recipes import Recipe
from parfocal_workers.pipeline import Processed, process_slide
from parfocal_workers.sources import Source, come_back_later, source_of


def index_slide(archive: Archive, lease: Lease) -> None:
    """`embed` opens it, finds tissue, chooses patches, reads and embeds them; `store_bags` hashes and stores."""
    recipe = recipe_for_indexing(archive)
    with source_of(archive, lease, indexing=True) as source:
        if _needs_no_embedding(archive, lease, source):
            return
        source.begin_fingerprint()
        processed = embed(archive, source, recipe)
        fingerprint = source.fingerprint()
    with lease.write() as session:
        slide = session.get_one(Slide, lease.slide_key)
        if _ends_here(session, archive, lease, slide, fingerprint):
            return
        if state_of(session).recipe_key == recipe.key:
            _record(session, lease, slide, fingerprint)
            store_bags(session, recipe.key, [(slide, processed.bags)])
            _succeed(session, lease, slide, processed)
            return
    come_back_later(lease)  # The archive has changed its recipe meanwhile.


def embed(archive: Archive, source: Source, recipe: Recipe) -> Processed:
    load_encoders(recipe)  # Estimates are made from the total, which should not hold a worker's start.
    slide, started = source.slide, time.perf_counter()
    processed = process_slide(
        source.file.path, recipe, archive.settings, source.lease.report, slide.stated_mpp, slide.fallback_mpp
    )
    source.fingerprint()  # On a slow share it may outlast the embedding.
    processed.seconds["total"] = round(time.perf_counter() - started, 4)
    return processed


def embed_file(archive: Archive, lease: Lease) -> None:
    """The bags of a query file that stays outside the archive."""
    path, fallback_mpp = Path(lease.payload["path"]), lease.payload["fallback_mpp"]
    processed = process_slide(path, recipe_for_indexing(archive), archive.settings, lease.report, None, fallback_mpp)
    with lease.write() as session:
        lease.succeed(session, attachment=pack({"features": features_of(processed.bags)}))


def _needs_no_embedding(archive: Archive, lease: Lease, source: Source) -> bool:
    with archive.read() as session:
        if not contents.may_be_known(session, source.slide):
            return False
    fingerprint = source.fingerprint()
    with lease.write() as session:
        return _ends_here(session, archive, lease, session.get_one(Slide, lease.slide_key), fingerprint)


def _ends_here(session: Session, archive: Archive, lease: Lease, slide: Slide, fingerprint: str) -> bool:
    """Ends the job if the content is a deleted slide's, this slide's as already indexed, or another slide's."""
    if drop_if_deleted(session, archive.settings, slide, fingerprint):
        return True
    if contents.is_up_to_date(slide, fingerprint):
        _record(session, lease, slide, fingerprint)
        _succeed(session, lease, slide, None)
        return True
    if original := contents.original_of(session, slide, fingerprint):
        _record(session, lease, slide, fingerprint)
        finish(session, lease.job(session), "failed", contents.mark_duplicate(session, slide, original))
        return True
    return False


def _record(session: Session, lease: Lease, slide: Slide, fingerprint: str) -> None:
    confirmed = lease.job(session).payload.get("confirmed", False)
    contents.record_content(session, slide, fingerprint, confirmed=confirmed)


def _succeed(session: Session, lease: Lease, slide: Slide, processed: Processed | None) -> None:
    if processed is not None:
        for column, value in processed.facts.items():
            setattr(slide, column, value)
        session.merge(
            Preview(slide_key=slide.key, thumbnail_jpeg=processed.thumbnail_jpeg, mask_png=processed.mask_png)
        )
    follow_indexing(session, slide, Priority(lease.job(session).priority), new_bags=processed is not None)
    mark_ready(session, slide)
    lease.succeed(session, {"seconds": processed.seconds if processed else {}})
