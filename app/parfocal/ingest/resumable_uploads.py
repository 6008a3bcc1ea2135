"""Uploads that survive a broken connection, and become a slide with their last byte."""

import errno
import fcntl
import os
import shutil
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path, PurePath
from typing import BinaryIO

from pydantic import BaseModel, Field
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from parfocal.archive.handle import Archive
from parfocal.archive.recipes import refuse_slide_files_if_imported
from parfocal.archive.slides import SlideView
from parfocal.archive.tombstones import admit
from parfocal.db.base import new_id, now
from parfocal.db.tables import Slide, UploadRow
from parfocal.errors import Conflict, InvalidInput, NotFound, TooLarge
from parfocal.file_names import DICOM_SUFFIXES, SLIDE_SUFFIXES
from parfocal.ingest.intake import add_upload, latest_indexing, refuse_empty, upload_name
from parfocal.ingest.partial_files import KEPT_FOR, last_written, partial_folder, place
from parfocal.jobs.views import JobView
from parfocal.metadata.fields import Metadata
from parfocal.metadata.patients import keys_to_find
from parfocal.text import tidy

_CLIENTS_OWN_KEYS = frozenset({"filename", "filetype", "name", "type", "relativePath"})


class UploadView(BaseModel):
    id: str
    offset: int = Field(description="The bytes received so far.")
    length: int
    expires_at: datetime
    slide: SlideView | None = Field(None, description="Set once the last byte has arrived.")
    job: JobView | None = None


class ResumableUpload:
    """One caller's upload."""

    def __init__(self, archive: Archive, owner: str, upload_id: str) -> None:
        self._archive = archive
        self._which = (UploadRow.id == tidy(upload_id)) & (UploadRow.owner == owner)
        self.row = self._read_row()
        self._folder = partial_folder(archive.settings, self.row.id)
        self._file = self._folder / "bytes"

    @classmethod
    def begin(cls, archive: Archive, owner: str, length: int, metadata_header: str) -> "ResumableUpload":
        """Refuses now whatever can be known to fail, before gigabytes are sent."""
        _, metadata = _described(metadata_header)
        refuse_empty(length)
        if length > (limit := archive.settings.max_upload_bytes):
            remedy = "Send less, or raise PARFOCAL_MAX_UPLOAD_BYTES."
            raise TooLarge("too_large", f"This upload is over the limit of {limit:,} bytes. {remedy}")
        if length > shutil.disk_usage(archive.settings.uploads).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        row = UploadRow(id=new_id(), owner=owner, length=length, metadata_header=metadata_header)
        with archive.write() as session:
            refuse_slide_files_if_imported(session)
            admit(session, keys_to_find(metadata.given()))
            session.add(row)
            (folder := partial_folder(archive.settings, row.id)).mkdir(parents=True)
            (folder / "bytes").touch()
        return cls(archive, owner, row.id)

    def append(self, offset: int, chunk: bytes) -> None:
        """Locks for one chunk only, so a request that hangs on a dead connection never blocks the one that resumes."""
        if offset + len(chunk) > self.row.length:
            raise TooLarge("too_large", f"This goes past the upload's length of {self.row.length:,} bytes.")
        with self._locked() as file:
            require_offset(offset, file.seek(0, os.SEEK_END) if file else self._finished().offset)
            if file:
                file.write(chunk)

    def settle(self) -> UploadView:
        """Where the upload stands, with all it reports on disk. A complete one is made a slide, once."""
        with self._locked() as file:
            if file is None:
                return self._finished()
            os.fsync(file.fileno())
            if (offset := file.seek(0, os.SEEK_END)) < self.row.length:
                expires_at = last_written(self._folder) + KEPT_FOR
                return UploadView(id=self.row.id, offset=offset, length=self.row.length, expires_at=expires_at)
            self.row = self._read_row()
            if self._planned_slide_key() is None:
                self._add_slide()
            self._update(slide_key=self._planned_slide_key(), touched_at=now())
        shutil.rmtree(self._folder, ignore_errors=True)
        return self._finished()

    def discard(self) -> None:
        """A slide that the upload has already become is kept."""
        with self._archive.write() as session:
            session.execute(delete(UploadRow).where(self._which))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _add_slide(self) -> None:
        if self.row.planned_slide_id:  # Left by a crash.
            shutil.rmtree(self._archive.settings.uploads / self.row.planned_slide_id, ignore_errors=True)

        def save(path: Path) -> None:
            self._update(planned_slide_id=path.parent.name)
            place(self._file, path)

        filename, metadata = _described(self.row.metadata_header)
        try:
            add_upload(self._archive, filename, save, metadata)
        except (InvalidInput, TooLarge, Conflict):
            self.discard()
            raise

    def _finished(self) -> UploadView:
        row = self._read_row()
        view = UploadView(id=row.id, offset=row.length, length=row.length, expires_at=row.touched_at + KEPT_FOR)
        with self._archive.read() as session:
            if row.slide_key is None or (slide := session.get(Slide, row.slide_key)) is None:
                raise _gone()
            job = session.scalar(latest_indexing(slide))
            view.slide, view.job = SlideView.of(slide), JobView.of(job) if job else None
        return view

    def _planned_slide_key(self) -> int | None:
        with self._archive.read() as session:
            return session.scalar(select(Slide.key).where(Slide.id == self.row.planned_slide_id))

    def _read_row(self) -> UploadRow:
        with self._archive.read() as session:
            if (row := session.scalar(select(UploadRow).where(self._which))) is None:
                raise _gone()
            return row

    def _update(self, **values: object) -> None:
        with self._archive.write() as session:
            session.execute(update(UploadRow).where(self._which).values(values))
        self.row = self._read_row()

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO | None]:
        """The received bytes, or None once the upload has been finished, cancelled or has expired."""
        with ExitStack() as held:
            try:
                file = held.enter_context(self._file.open("r+b"))
                fcntl.flock(file, fcntl.LOCK_EX)
            except FileNotFoundError:
                file = None
            yield file if self._file.exists() else None


def require_offset(offered: int, actual: int) -> None:
    if offered != actual:
        raise Conflict("wrong_offset", f"The upload stands at byte {actual}. Ask with HEAD, and continue from there.")


def unfinished_uploads(session: Session) -> list[tuple[UploadRow, str, Metadata]]:
    """Each with its file's name and its metadata."""
    rows = session.scalars(select(UploadRow).where(UploadRow.slide_key.is_(None)))
    return [(row, *_described(row.metadata_header)) for row in rows]


def forget_expired(archive: Archive) -> None:
    with archive.read() as session:
        old = session.scalars(select(UploadRow.id).where(UploadRow.touched_at < now() - KEPT_FOR)).all()
    for upload_id in old:
        if not partial_folder(archive.settings, upload_id).exists():
            with archive.write() as session:
                session.execute(delete(UploadRow).where(UploadRow.id == upload_id))


def _described(header: str) -> tuple[str, Metadata]:
    pairs = (pair.strip().partition(" ") for pair in header.split(",") if pair.strip())
    try:
        values = {key: b64decode(value, validate=True).decode() for key, _, value in pairs}
    except ValueError:
        raise InvalidInput(
            "bad_metadata", "Upload-Metadata must be `key value` pairs between commas, each value UTF-8 in Base64."
        ) from None
    if not (filename := values.get("filename", "").strip()):
        raise InvalidInput("bad_filename", "Give the file's name, extension included, as `filename` in the metadata.")
    suffix = PurePath(upload_name(filename)).suffix.lower()
    if suffix.strip(".0123456789") and suffix not in SLIDE_SUFFIXES | DICOM_SUFFIXES | {".zip"}:
        raise InvalidInput(
            "unsupported_format",
            f"Parfocal does not read {suffix} files. Send a scanner's own file, a tiled TIFF, or a zip of one slide.",
        )
    return filename, Metadata.model_validate({key: values[key] for key in values.keys() - _CLIENTS_OWN_KEYS})


def _gone() -> NotFound:
    return NotFound("upload_not_found", "You have no upload with this id. It may have expired: start it again.")
