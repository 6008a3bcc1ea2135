"""What a slide's fingerprint shows: that its file is as it was, is another image now, or is a copy."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.archive.linking import link_known_metadata
from parfocal.archive.status import mark_faulty, queue_indexing
from parfocal.db.tables.slides import Slide
from parfocal.errors import SlideError
from parfocal.jobs.queue import Priority

DUPLICATE = "duplicate"


def may_be_known(session: Session, slide: Slide) -> bool:
    """Whether to fingerprint the file first, in the hope of not having to embed it."""
    same_size = select(Slide.key).where(Slide.size_bytes == slide.size_bytes, Slide.fingerprint.is_not(None))
    return slide.fingerprint is not None or session.scalar(same_size.limit(1)) is not None


def is_up_to_date(slide: Slide, fingerprint: str) -> bool:
    same_scale = slide.mpp == slide.stated_mpp if slide.stated_mpp else slide.scale_source != "set"
    return bool(slide.patches) and slide.fingerprint == fingerprint and same_scale


def original_of(session: Session, slide: Slide, fingerprint: str) -> Slide | None:
    twins = select(Slide).where(Slide.fingerprint == fingerprint, Slide.key != slide.key, ~Slide.file_changed)
    return next((twin for twin in session.scalars(twins) if twin.patches), None)


def record_content(session: Session, slide: Slide, fingerprint: str, *, confirmed: bool) -> None:
    """`confirmed` says that the metadata came with this very file."""
    if slide.fingerprint not in (None, fingerprint):
        slide.unconfirmed = not confirmed and bool(slide.sources)
        copies = session.scalars(select(Slide).where(Slide.duplicate_of_key == slide.key)).all()
        for copy in copies:
            copy.duplicate_of_key = None
        queue_indexing(session, copies, Priority.BACKLOG)
    slide.fingerprint, slide.file_changed, slide.duplicate_of_key = fingerprint, False, None


def mark_duplicate(session: Session, slide: Slide, original: Slide) -> SlideError:
    fault = SlideError(
        DUPLICATE, f"This file is a copy of {original.name} (slide {original.id}), which is searched in its place."
    )
    slide.duplicate_of_key = original.key
    mark_faulty(session, slide, fault.code, fault.message)
    link_known_metadata(session, [original])
    return fault
