"""The indexing job, which turns a slide's file into its stored bags."""

import time
from pathlib import Path

from sqlalchemy import delete
from sqlalchemy.orm import Session

from parfocal.archive import tombstones
from parfocal.archive.bags import features_of
from parfocal.archive.handle import Archive
from parfocal.archive.packing import pack
from parfocal.archive.recipes import recipe_for_indexing
from parfocal.archive.status import ask_for_attention, mark_ready
from parfocal.db.database import state_of
from parfocal.db.tables.audit import Tombstone
from parfocal.db.tables.slides import Preview, Slide
from parfocal.db.tables.statements import Statement
from parfocal.deletion.leftovers import remove_leftovers
from parfocal.deletion.rows import Erasure
from parfocal.errors import SlideError
from parfocal.index.recipe_change import follow_indexing
from parfocal.index.searchable import store_bags
from parfocal.ingest import fingerprints
from parfocal.jobs.leases import Lease
from parfocal.jobs.queue import Priority, finish
from parfocal.metadata.sheets.matching import pass_rows_on
from parfocal_models.encoders import load_encoders
from parfocal_models.recipes import Recipe
from parfocal_workers.jobs.slide_files import Source, come_back_later, source_of
from parfocal_workers.pipeline import Processed, process_slide

_HOLDS_DELETED = (
    "content_deleted",
    "The file now holds a slide that was deleted from the archive, so it is not read. Put the former file back.",
)


def index_slide(archive: Archive, lease: Lease) -> None:
    """`embed` opens it, finds tissue, chooses patches, reads and embeds them; `store_bags` hashes and stores."""
    recipe = recipe_for_indexing(archive)
    try:
        with source_of(archive, lease, indexing=True) as source:
            with archive.read() as session:
                may_be_known = fingerprints.may_be_known(session, source.slide)
            if may_be_known and _commit(archive, lease, source.fingerprint(), recipe, None):
                return
            source.begin_fingerprint()
            processed = embed(archive, source, recipe)
            fingerprint = source.fingerprint()
    except SlideError:
        with lease.write() as session:
            pass_rows_on(session, session.get_one(Slide, lease.slide_key))
        raise
    if not _commit(archive, lease, fingerprint, recipe, processed):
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


def _commit(archive: Archive, lease: Lease, fingerprint: str, recipe: Recipe, processed: Processed | None) -> bool:
    """Says whether the job is over. Content that is deleted, already indexed or a copy needs nothing `processed`."""
    with lease.write() as session:
        slide = session.get_one(Slide, lease.slide_key)
        if (tombstone := _tombstone_of(session, slide, fingerprint)) is None:
            return _store(session, lease, slide, fingerprint, recipe, processed)
        if slide.fingerprint or slide.unconfirmed:  # The slide that was there is not at fault, and stays.
            session.execute(delete(Statement).where(Statement.slide_key == slide.key, Statement.content.is_(None)))
            finish(session, lease.job(session), "failed", SlideError(*_HOLDS_DELETED))
            ask_for_attention(session, slide, *_HOLDS_DELETED)
            return True
        erasure = Erasure(session, archive.settings, tombstone.deletion_id, tombstone.of_patient)
        erasure.erase_slide(slide)
    remove_leftovers(archive, erasure.leftovers)
    return True


def _tombstone_of(session: Session, slide: Slide, fingerprint: str) -> Tombstone | None:
    key = tombstones.by_content(fingerprint)
    tombstone = tombstones.find(session, [key]).get(key) if slide.fingerprint != fingerprint else None
    if tombstone and slide.origin == "upload" and not tombstone.of_patient:  # An upload is deliberate.
        tombstones.admit(session, [key])
        return None
    return tombstone


def _store(
    session: Session, lease: Lease, slide: Slide, fingerprint: str, recipe: Recipe, processed: Processed | None
) -> bool:
    is_current = fingerprints.is_up_to_date(slide, fingerprint)
    if not is_current and (original := fingerprints.original_of(session, slide, fingerprint)):
        finish(session, lease.job(session), "failed", fingerprints.record_duplicate(session, slide, original))
        return True
    processed = processed if not is_current and state_of(session).recipe_key == recipe.key else None
    is_done = is_current or processed is not None
    # What may yet turn out to be a damaged file is not recorded, or its sound successor would count as a change.
    fingerprints.record_contents(session, {slide: fingerprint if is_done or slide.fingerprint == fingerprint else None})
    if slide.status == "queued":  # Its content has another scale, and a new job.
        return True
    if processed is not None:
        store_bags(session, recipe.key, [(slide, processed.bags)])
    if is_done:
        _succeed(session, lease, slide, processed)
    return is_done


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
