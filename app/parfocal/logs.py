"""Structured logs. Patient identifiers, file names and keys stay out of them.

Parfocal's own messages hold only ids and codes. Nobody vouches for the text of an exception or of a library's message,
so those are reduced to their type and their place in the code.
"""

import json
import logging
import os
import re
import sys
import threading
import time
import traceback
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from queue import Full, Queue
from typing import Any

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
job_id: ContextVar[str | None] = ContextVar("job_id", default=None)

_PACKAGES = ("parfocal", "parfocal_workers", "parfocal_models")
_TRUSTED = (*_PACKAGES, "uvicorn.error", "celery.worker.consumer")
_MOST_WAITING = 10_000
_STANDARD_ERROR = 2


def configure_logging(level: int = logging.INFO) -> None:
    handler = _Unblocking() if level <= logging.INFO else logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(level)


def log_uncaught_errors() -> None:
    """For a process whose standard error is a log. Python would print the exception's text there."""
    log = logging.getLogger(__name__)
    sys.excepthook = lambda _kind, error, _trace: log.critical("The process failed", exc_info=error)
    threading.excepthook = lambda failure: log.error("A thread failed", exc_info=failure.exc_value)


class Formatter(logging.Formatter):
    """`extra={"fields": {...}}` adds fields to a line."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        trusted = record.name.startswith(_TRUSTED)
        head = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip() if trusted else _origin(record),
        }
        given = {"request_id": request_id.get(), "job_id": job_id.get(), **getattr(record, "fields", {})}
        fields: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        trace = _trace(record.exc_info[1]) if record.exc_info else []
        if self._as_json:
            return json.dumps(head | fields | ({"error": trace} if trace else {}), default=str)
        return "\n  ".join([" ".join([*head.values(), *(f"{name}={value}" for name, value in fields.items())]), *trace])


def _origin(record: logging.LogRecord) -> str:
    warned_at = re.match(r".*?([^/]+\.py:\d+: \w+):", record.getMessage()) if record.name == "py.warnings" else None
    return f"Text withheld: {warned_at[1] if warned_at else f'{record.filename}:{record.lineno}'}"


def _trace(error: BaseException | None) -> list[str]:
    """Each exception in the chain, then its frames from the innermost outwards."""
    lines: list[str] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        code = error.errno if isinstance(error, OSError) else getattr(error, "code", None)
        lines.append(f"{type(error).__name__} ({code})" if _is_code(code) else type(error).__name__)
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        lines += [f"at {frame.f_globals.get('__name__')}.{frame.f_code.co_name}:{line}" for frame, line in frames]
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]
        error = members[0]
    return lines


def _is_code(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and value.isidentifier())


class _Unblocking(logging.Handler):
    """Writes from a thread, so that a stalled log collector stalls no request or job. Counts the lines it drops."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: Queue[str] = Queue(_MOST_WAITING)
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)

    def emit(self, record: logging.LogRecord) -> None:
        if self._writer.ident is None:
            self._writer.start()
        try:
            if self._dropped:
                text = "%d log lines were dropped because standard error was not being read"
                notice = logging.LogRecord(__name__, logging.ERROR, "", 0, text, (self._dropped,), None)
                self._lines.put_nowait(self.format(notice))
                self._dropped = 0
            self._lines.put_nowait(self.format(record))
        except Full:
            self._dropped += 1

    def flush(self) -> None:
        deadline = time.monotonic() + 1
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write(self) -> None:
        while True:
            line = self._lines.get()
            with suppress(OSError):
                os.write(_STANDARD_ERROR, f"{line}\n".encode(errors="replace"))
            self._lines.task_done()
