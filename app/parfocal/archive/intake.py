"""Taking in slide files, which registers them and queues their indexing."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath, PureWindowsPath

from pydantic import BaseModel
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from parfocal.archive.handle import Archive
from parfocal.archive.linking import identity_marks, link_known_metadata
from parfocal.archive.metadata import Metadata, Source, set_metadata, tidy
from parfocal.archive.recipes import refuse_slide_files_if_imported
from parfocal.archive.registering import Registrar
from parfocal.archive.roots import permitted, set_away
from parfocal.archive.slides import SlideView
from parfocal.archive.status import INDEX_JOB, confirm_metadata, queue_indexing
from parfocal.archive.tombstones import admit, file_mark
from parfocal.db.base import new_id
from parfocal.db.tables.jobs import Job
from parfocal.db.tables.slides import Origin, Slide
from parfocal.errors import InvalidInput
from parfocal.jobs.queue import Priority
from parfocal.jobs.views import JobView
from parfocal.slides.discovery import SlideFile, slide_file

_INDEX_SUFFIXES = (".mrxs", ".vms", ".vmu")


class Accepted(BaseModel):
    slide: SlideView
    job: JobView


def add_reference(archive: Archive, path: str, metadata: Metadata) -> Accepted:
    root, found = permitted(path, archive.settings.archive_roots)
    file = slide_file(found)
    for member in file.members:
        permitted(member, [root])
    registrar = Registrar(archive, root, Priority.SOMEONE_WAITS)
    with archive.read() as session:
        new = registrar.survey(session, [file]).new
    moved = registrar.moves.find(new)
    with archive.write() as session:
        admit(session, [file_mark(file.path, file.size_bytes)])
        [slide] = registrar.register(session, [file], moved)
        set_away(session, slide.root_id or 0, False)
        return _accept(session, slide, metadata, "edit")


def upload_name(filename: str) -> str:
    """The name that it is saved under. Refuses what the name alone shows cannot be a slide."""
    name = tidy(PureWindowsPath(filename).name)  # This takes both kinds of slash, as browsers have sent either.
    if not name or name == ".." or len(name.encode()) > 255:
        raise InvalidInput("bad_filename", "Give the upload its file's name, extension included, within 255 bytes.")
    if (suffix := PurePath(name).suffix.lower()) in _INDEX_SUFFIXES:
        raise InvalidInput("unsupported_format", f"A {suffix} file is only part of its slide. Send a zip of all of it.")
    return name


def refuse_empty(size_bytes: int | None) -> None:
    if size_bytes == 0:
        raise InvalidInput("empty_file", "This file is empty. Export it from the scanner again.")


def add_upload(archive: Archive, filename: str, save: Callable[[Path], object], metadata: Metadata) -> Accepted:
    """`save` puts the received bytes at the path it is given. A zip may hold one slide of several files."""
    name = upload_name(filename)
    with upload_folder(archive) as folder:
        save(folder / name)
        if name.lower().endswith(".zip"):
            from parfocal.slides.zips import unpack

            file = unpack(folder / name, folder / "unzipped", archive.settings.max_unzipped_bytes)
            (folder / name).unlink()
        else:
            file = slide_file(folder / name)
        if file.name in (folder.name, "unzipped"):  # A DICOM series is named after its folder, which here is ours.
            file = replace(file, name=name)
        for member in file.members:  # The sender may delete its own copy once it has the answer.
            with member.open("rb") as saved:
                os.fsync(saved.fileno())
        with archive.write() as session:
            return register_upload(session, folder, file, metadata)


@contextmanager
def upload_folder(archive: Archive) -> Iterator[Path]:
    """An empty folder, named with the new slide's id, which is removed if the block fails."""
    folder = archive.settings.uploads / new_id()
    folder.mkdir()
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder)
        raise


def register_upload(
    session: Session,
    folder: Path,
    file: SlideFile,
    metadata: Metadata,
    origin: Origin = "upload",
    source: Source = "edit",
) -> Accepted:
    refuse_slide_files_if_imported(session)
    slide = Slide(
        id=folder.name,
        name=file.name,
        origin=origin,
        relative_path=file.path.relative_to(folder.parent).as_posix(),
        size_bytes=file.size_bytes,
        mtime_ns=file.mtime_ns,
    )
    session.add(slide)
    queue_indexing(session, [slide], Priority.SOMEONE_WAITS)
    return _accept(session, slide, metadata, source)


def latest_indexing(slide: Slide) -> Select[Job]:
    return select(Job).where(Job.slide_key == slide.key, Job.kind == INDEX_JOB).order_by(Job.key.desc()).limit(1)


def _accept(session: Session, slide: Slide, metadata: Metadata, source: Source) -> Accepted:
    stated = {field: value for field, value in metadata.given().items() if value is not None}
    admit(session, identity_marks(stated))
    set_metadata(session, [(slide, stated)], source)
    link_known_metadata(session, [slide])
    if slide.status == "failed":
        queue_indexing(session, [slide], Priority.SOMEONE_WAITS)
    job = session.scalars(latest_indexing(slide)).one()
    job.priority = Priority.SOMEONE_WAITS.value
    if stated.keys() - {"mpp"}:  # It was given for the file as it is now.
        job.payload = {"confirmed": True}
        confirm_metadata(session, slide)
    return Accepted(slide=SlideView.of(slide), job=JobView.of(job))
