"""Open slides shared between requests, because opening one costs more than a tile does."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parfocal.errors import SlideError
from parfocal.slides.reader import SlideReader, open_slide


@dataclass
class _Entry:
    version: tuple[object, ...]
    opening: threading.Lock = field(default_factory=threading.Lock)
    slide: SlideReader | None = None
    users: int = 0
    is_evicted: bool = False


class SlidePool:
    """Keeps the most recently used slides open. A slide is closed only once its last user has finished."""

    def __init__(self, capacity: int = 16) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._entries: OrderedDict[Path, _Entry] = OrderedDict()

    @contextmanager
    def open(self, path: Path, **options: Any) -> Iterator[SlideReader]:
        """Like open_slide. A handle is dropped when it fails, or when its file or scale has changed."""
        status = path.stat()
        entry = self._acquire(path, (status.st_ino, status.st_size, status.st_mtime_ns, options))
        try:
            with entry.opening:
                entry.slide = entry.slide or open_slide(path, **options)
            yield entry.slide
        except (OSError, SlideError):
            with self._lock:
                if self._entries.get(path) is entry:
                    self._evict(path)
            raise
        finally:
            with self._lock:
                entry.users -= 1
                _close_if_unused(entry)

    def close(self) -> None:
        with self._lock:
            for path in list(self._entries):
                self._evict(path)

    def _acquire(self, path: Path, version: tuple[object, ...]) -> _Entry:
        with self._lock:
            if path in self._entries and self._entries[path].version != version:
                self._evict(path)
            entry = self._entries.setdefault(path, _Entry(version))
            entry.users += 1
            self._entries.move_to_end(path)
            if len(self._entries) > self._capacity:
                self._evict(next(iter(self._entries)))
            return entry

    def _evict(self, path: Path) -> None:
        if entry := self._entries.pop(path, None):
            entry.is_evicted = True
            _close_if_unused(entry)


def _close_if_unused(entry: _Entry) -> None:
    if entry.is_evicted and not entry.users and entry.slide:
        entry.slide.close()
