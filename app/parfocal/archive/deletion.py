"""Deleting slides. A referenced original is never touched."""

import shutil

from parfocal.archive.handle import Archive
from parfocal.archive.slides import get_slide
from parfocal.db.changes import record_changes


def delete_slide(archive: Archive, slide_id: str) -> None:
    with archive.write() as session:
        slide = get_slide(session, slide_id)
        record_changes(session, [slide.key])
        session.delete(slide)
    shutil.rmtree(archive.settings.uploads / slide.id, ignore_errors=True)
