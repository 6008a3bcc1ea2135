"""The audit trail.

An entry is first a small file, and reaches its table a moment later. So recording never waits for the database, and an
entry outlives a killed process or a database that is away.
"""

import logging
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy.dialects import postgresql, sqlite

from parfocal.db.base import new_id, now
from parfocal.db.batches import batched
from parfocal.db.database import Database
from parfocal.db.tables import AuditEntry
from parfocal.settings import Settings

Action = Literal["view", "search", "change", "export", "delete", "sign_in"]

log = logging.getLogger(__name__)


class AuditEvent(BaseModel):
    at: datetime = Field(default_factory=now)
    actor_id: str = Field(description="A key, a signed-on user or a system account.")
    actor: str = Field(description="The name that it had at the time.")
    action: Action
    operation: str = Field(description="The REST operation id, or the command.")
    outcome: str = Field(description="The HTTP status, or `run` for a command.")
    address: str | None = None
    request_id: str | None = None


class EntryView(AuditEvent):
    target: str | None = Field(description="The id of the slide or other thing acted on. A case has a salted hash.")

    @classmethod
    def of(cls, entry: AuditEntry) -> Self:
        return cls.model_validate(entry, from_attributes=True)


class _Pending(BaseModel):
    event: AuditEvent = Field(alias="deed")  # Its name in the files.
    targets: list[str]


def pending_folder(settings: Settings) -> Path:
    return settings.home / "audit"


def record(settings: Settings, event: AuditEvent, targets: Collection[str] = ()) -> bool:
    """Says whether the entry was kept. One that was not goes to the log."""
    folder, pending = pending_folder(settings), _Pending(deed=event, targets=list(dict.fromkeys(targets)))
    partial = folder / f"{event.at:%Y%m%d%H%M%S%f}-{new_id()[:12]}.partial"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        partial.write_text(pending.model_dump_json(by_alias=True), "utf-8")
        partial.rename(partial.with_suffix(".json"))
    except OSError:
        fields = {**event.model_dump(mode="json", exclude={"actor"}), "targets": pending.targets}
        log.exception("This audit entry could not be stored", extra={"fields": fields})
        return False
    return True


def pending_files(settings: Settings) -> list[Path]:
    """Oldest first."""
    return sorted(pending_folder(settings).glob("*.json"))


def collect(database: Database, settings: Settings) -> None:
    """Move pending entries to their table. Any number of processes may do so at once."""
    insert = (sqlite if database.is_sqlite else postgresql).insert(AuditEntry).on_conflict_do_nothing()
    for batch in batched(pending_files(settings)):
        if rows := [row for file in batch for row in _rows(file)]:
            with database.write_alongside() as session:
                session.connection().execute(insert, rows)
        for file in batch:
            file.unlink(missing_ok=True)


def _rows(file: Path) -> list[dict[str, object]]:
    try:
        pending = _Pending.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return []
    except ValidationError:
        log.error("Audit entry %s was damaged, as by a power cut, and is lost", file.stem)
        return []
    targets: list[str | None] = [*pending.targets] or [None]
    return [
        {**pending.event.model_dump(), "id": f"{file.stem}-{number}", "target": target}
        for number, target in enumerate(targets)
    ]
