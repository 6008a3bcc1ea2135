"""Backing up a running archive to one zip file: a manifest, every table, and the data folder's own files."""

import os
import zipfile
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import mkstemp
from typing import IO

from pydantic import BaseModel
from sqlalchemy import select

from parfocal.access import audit
from parfocal.archive.handle import Archive
from parfocal.archive.roots import on_disk, storable
from parfocal.archive.upkeep.rows import dump_table
from parfocal.db.base import Base, now
from parfocal.db.tables.slides import Root, Slide
from parfocal.errors import Conflict, InvalidInput
from parfocal.settings import Settings
from parfocal_migrations.upgrade import REVISIONS

MANIFEST, TABLES, FILES = "manifest.json", "tables/", "files/"

_BLOCK_BYTES = 1024**2
_NOT_COPIED = ("parfocal.db", "parfocal.db-wal", "parfocal.db-shm", "checkpoints", "cache", "lost+found")
"""The container images keep downloaded weights in `cache`."""

Advance = Callable[[int], object]
"""Is told of each further number of bytes."""


class Manifest(BaseModel):
    parfocal_version: str
    schema_revision: str
    created_at: datetime
    slides: int
    files: int
    uploads_missing: int
    """Uploaded slides whose files were gone, as when they are deleted while the backup runs."""


def back_up(archive: Archive, target: Path, advance: Advance) -> tuple[Path, Manifest]:
    """`target` is a new file or, with no extension, a folder. The file gets its name only once it is whole."""
    target = target.resolve()
    if target.is_dir() or not (target.suffix or target.exists()):
        target /= f"parfocal-{now():%Y%m%d-%H%M%S}.zip"
    if target.is_relative_to(archive.settings.home):
        raise InvalidInput("bad_target", "A backup inside PARFOCAL_HOME would be lost with it. Name another place.")
    if target.exists():
        raise Conflict("backup_exists", f"{target} exists and has not been touched. Name a new file or a folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    audit.collect(archive.database, archive.settings)
    descriptor, partial = mkstemp(dir=target.parent, prefix=f"{target.name}.", suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            with zipfile.ZipFile(file, "w") as bundle:
                manifest = _write(archive, bundle, advance)
            file.flush()
            os.fsync(descriptor)
        Path(partial).rename(target)
    finally:
        Path(partial).unlink(missing_ok=True)
    return target, manifest


def _write(archive: Archive, bundle: zipfile.ZipFile, advance: Advance) -> Manifest:
    started = now()
    with archive.read() as session:
        for table in Base.metadata.sorted_tables:
            with bundle.open(TABLES + table.name, "w", force_zip64=True) as stream:
                dump_table(session.connection(), table, stream, advance)
        slides = session.query(Slide).count()
        uploaded = set(session.scalars(select(Slide.id).where(Slide.root_id.is_(None), Slide.origin != "import")))
        roots = [on_disk(path) for path in session.scalars(select(Root.path))]
    # A slide's files are in place before its row commits and never change, so they need no transaction.
    settings, copied, missing = archive.settings, 0, 0
    for slide_id in sorted(uploaded):
        files = _copy_all(bundle, settings, _files_under(settings.uploads / slide_id, ()), advance)
        copied, missing = copied + files, missing + (not files)
    apart = settings.uploads, settings.snapshots, settings.scratch, audit.pending_folder(settings)
    others = _files_under(settings.home, {*apart, *roots, *(settings.home / name for name in _NOT_COPIED)})
    manifest = Manifest(
        parfocal_version=version("parfocal"),
        schema_revision=REVISIONS[-1],
        created_at=started,
        slides=slides,
        files=copied + _copy_all(bundle, settings, others, advance),
        uploads_missing=missing,
    )
    bundle.writestr(MANIFEST, manifest.model_dump_json(indent=2))
    return manifest


def _files_under(path: Path, left_out: Collection[Path]) -> Iterator[Path]:
    if path in left_out:
        return
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _files_under(child, left_out)


def _copy_all(bundle: zipfile.ZipFile, settings: Settings, files: Iterator[Path], advance: Advance) -> int:
    copied = 0
    for file in files:
        try:
            source = file.open("rb")
        except FileNotFoundError:
            continue
        member = zipfile.ZipInfo(FILES + storable(file.relative_to(settings.home).as_posix()))
        member.comment = b"%d" % os.fstat(source.fileno()).st_mtime_ns  # Zip's own times are too coarse.
        with source, bundle.open(member, "w", force_zip64=True) as stream:
            copy(source, stream, advance)
        copied += 1
    return copied


def copy(source: IO[bytes], target: IO[bytes], advance: Advance) -> None:
    while block := source.read(_BLOCK_BYTES):
        advance(target.write(block))
