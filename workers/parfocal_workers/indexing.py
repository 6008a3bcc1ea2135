"""The indexing job, which turns a slide's file into its stored bags."""

from pathlib import Path

from parfocal.slides.discovery import fingerprint, slide_file

from parfocal.archive.bags import features_of
from parfocal.archive.handle import Archive
from parfocal.archive.packing import pack
from parfocal.archive.recipes import recipe_for_indexing
from parfocal.archive.slides import slide_path
from parfocal.archive.status import mark_ready
from parfocal.archive.storing import store_bags
from parfocal.db.tables.slides import Preview, Slide
from parfocal.jobs.leases import Lease
from parfocal_workers.pipeline import process_slide


def index_slide(archive: Archive, lease: Lease) -> None:
    recipe = recipe_for_indexing(archive)
    with lease.write() as session:
        slide = session.get_one(Slide, lease.slide_key)
        slide.status = "indexing"
        path = slide_path(session, archive.settings, slide)
    content = fingerprint(slide_file(path))
    processed = process_slide(path, recipe, archive.settings, lease.report, slide.stated_mpp, slide.fallback_mpp)
    with lease.write() as session:
        slide = session.get_one(Slide, lease.slide_key)
        slide.fingerprint = content
        for column, value in processed.facts.items():
            setattr(slide, column, value)
        session.merge(
            Preview(slide_key=slide.key, thumbnail_jpeg=processed.thumbnail_jpeg, mask_png=processed.mask_png)
        )
        store_bags(session, recipe.key, [(slide, processed.bags)])
        mark_ready(session, slide)
        lease.succeed(session, {"seconds": processed.seconds})


def embed_file(archive: Archive, lease: Lease) -> None:
    """The bags of a query file that stays outside the archive."""
    path, fallback_mpp = Path(lease.payload["path"]), lease.payload["fallback_mpp"]
    processed = process_slide(path, recipe_for_indexing(archive), archive.settings, lease.report, None, fallback_mpp)
    with lease.write() as session:
        lease.succeed(session, attachment=pack({"features": features_of(processed.bags)}))
