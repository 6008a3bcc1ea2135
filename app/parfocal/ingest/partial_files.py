"""Where half-received files wait: beside the uploads, which every server and worker mounts."""

import os
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from parfocal.db.base import now
from parfocal.settings import Settings

KEPT_FOR = timedelta(hours=24)
"""After the last byte."""


def partial_folder(settings: Settings, name: str) -> Path:
    return _home(settings) / name


def partial_folders(settings: Settings) -> list[Path]:
    return list(_home(settings).glob("*"))


def transfer_lock(folder: Path, wait_seconds: float) -> FileLock:
    """Held while a series is fetched into the folder's `instances`."""
    return FileLock(folder / "lock", timeout=wait_seconds)


def remove_idle_transfers(settings: Settings) -> None:
    """They start again from the beginning."""
    for instances in _home(settings).glob("*/instances"):
        with suppress(Timeout, FileNotFoundError), transfer_lock(instances.parent, 0):
            shutil.rmtree(instances)


def last_written(folder: Path) -> datetime:
    return datetime.fromtimestamp(max(path.stat().st_mtime for path in (folder, *folder.iterdir())), UTC)


def place(received: Path, target: Path) -> None:
    """Leaves `received` where it is, so that a failure before the slide is registered loses nothing."""
    try:
        os.link(received, target)
    except OSError:  # Some network shares have no hard links.
        shutil.copyfile(received, target)


def remove_abandoned(settings: Settings) -> None:
    for folder in partial_folders(settings):
        try:
            if last_written(folder) < now() - KEPT_FOR:
                shutil.rmtree(folder)
        except FileNotFoundError:  # It was finished meanwhile.
            continue


def _home(settings: Settings) -> Path:
    return settings.uploads / ".partial"
