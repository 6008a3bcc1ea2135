"""Jobs whose answer a request waits for. Their rows carry pixels and vectors, and do not outlive the request."""

import time
from datetime import timedelta

from sqlalchemy import delete, select

from parfocal.db.base import Json, now
from parfocal.db.database import Database
from parfocal.db.tables.jobs import Job, Lane
from parfocal.errors import InvalidInput, Unavailable
from parfocal.jobs.queue import enqueue

_POLL_SECONDS = 0.004
_WORKER_FAULTS = frozenset(
    {
        "worker_lost",
        "internal_error",
        "model_unavailable",
        "disk_full",
        "out_of_memory",
        "file_unreachable",
        "database_unavailable",
    }
)


def ask(
    database: Database,
    kind: str,
    payload: Json,
    *,
    seconds: float,
    attachment: bytes | None = None,
    lane: Lane = "interactive",
) -> bytes:
    expires_at = now() + timedelta(seconds=seconds)
    with database.write() as session:
        job_id = enqueue(session, kind, payload, lane=lane, attachment=attachment, expires_at=expires_at).id
    answered = select(Job.error_code, Job.error_message, Job.attachment).where(
        Job.id == job_id, Job.finished_at.is_not(None)
    )
    started = time.monotonic()
    try:
        with database.watch() as connection:
            while (waited := time.monotonic() - started) < seconds:
                time.sleep(max(_POLL_SECONDS, waited / 50))
                if (answer := connection.execute(answered).first()) is None:
                    continue
                if answer.error_code:
                    kind_of_fault = Unavailable if answer.error_code in _WORKER_FAULTS else InvalidInput
                    raise kind_of_fault(answer.error_code, answer.error_message)
                return bytes(answer.attachment or b"")
        raise Unavailable(
            "encoder_unavailable",
            f"No worker answered within {seconds:g} s. Check that `parfocal worker --lane {lane}` is running.",
        )
    finally:
        with database.write_alongside() as session:
            session.execute(delete(Job).where(Job.id == job_id))
