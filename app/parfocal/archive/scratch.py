"""Folders for work in progress. Their owner holds a lock, so what a killed process left can be told and removed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from parfocal.db.base import new_id

_LOCK = ".lock"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Removed at the end of the block."""
    with owned_folder(parent / f".{new_id()}") as folder:
        yield folder
        shutil.rmtree(folder)


@contextmanager
def owned_folder(folder: Path) -> Iterator[Path]:
    """A new folder, which stays only if the block succeeds."""
    with _lock_of(folder):
        try:
            folder.mkdir()
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        finally:
            _lock_file_of(folder).unlink(missing_ok=True)


def unfinished_folders(parent: Path) -> list[Path]:
    """Those whose block has not ended, or never will."""
    return [file.with_name(file.name[1:].removesuffix(_LOCK)) for file in parent.glob(f".*{_LOCK}")]


@contextmanager
def abandoned(folder: Path) -> Iterator[bool]:
    """Whether nobody is at work in the folder."""
    try:
        lock = _lock_of(folder).acquire(timeout=0)
    except Timeout:
        yield False
        return
    with lock:
        yield True
        _lock_file_of(folder).unlink(missing_ok=True)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(_lock_file_of(folder))


def _lock_file_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}{_LOCK}")
