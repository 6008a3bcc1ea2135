"""Which workers there are, and what keeps any of them from working."""

import socket
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Self

from pydantic import BaseModel, Field
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from parfocal.db.base import now
from parfocal.db.database import Database
from parfocal.db.tables import Job, Lane, Worker
from parfocal.errors import ParfocalError
from parfocal.jobs.faults import THE_HOSTS_FAULT, WORKER_CRASHING
from parfocal.jobs.views import Fault
from parfocal.settings import Settings

SEEN_EVERY_SECONDS = 10
LASTING_AFTER_CHECKS = 3
"""A fault that has outlasted this many checks is unlikely to pass by itself."""

_GONE_AFTER = timedelta(seconds=6 * SEEN_EVERY_SECONDS)
_LONGEST_WAIT_SECONDS = 60


class WorkerView(BaseModel):
    name: str
    host: str
    lane: Lane
    device: str | None = Field(description="`cpu` or `cuda`. Null until it has loaded an encoder.")
    seen_at: datetime
    fault: Fault | None = Field(description="Why it has stopped taking jobs that need what it lacks.")

    @classmethod
    def of(cls, worker: Worker) -> Self:
        plain = {name: getattr(worker, name) for name in cls.model_fields.keys() - {"fault"}}
        return cls(**plain, fault=Fault.of(worker.fault_code, worker.fault_message))


def live_workers(session: Session, lane: Lane | None = None) -> list[Worker]:
    query = select(Worker).where(Worker.seen_at > now() - _GONE_AFTER).order_by(Worker.name)
    return list(session.scalars(query.where(Worker.lane == lane) if lane else query))


def refuses(worker: Worker, kind: str) -> bool:
    return worker.fault_code is not None and (kind in worker.refused_kinds or worker.fault_code == WORKER_CRASHING)


def all_refuse(workers: Collection[Worker], kind: str) -> bool:
    return bool(workers) and all(refuses(worker, kind) for worker in workers)


def trouble_of(worker: Worker) -> str:
    return f"The {worker.lane} worker on {worker.host} has stopped taking jobs. {worker.fault_message}"


def troubles(session: Session) -> list[str]:
    """A line for each fault of a worker. With no worker up, the fault with which one last gave a job back."""
    if workers := live_workers(session):
        return list(dict.fromkeys(trouble_of(worker) for worker in workers if worker.fault_code))
    given_back = select(Job.error_message).where(Job.status == "queued", Job.error_code.in_(THE_HOSTS_FAULT))
    latest = session.scalars(given_back.order_by(Job.started_at.desc()).limit(1))
    return [f"When a worker last ran, it gave its job back. {message}" for message in latest]


def register(session: Session, name: str, lane: Lane) -> Worker:
    """The worker's row, which is added if need be. Call inside `Database.write`."""
    if (worker := session.get(Worker, name)) is None:
        worker = Worker(name=name, host=socket.gethostname(), lane=lane, refused_kinds=[], failed_checks=0)
        session.add(worker)
    worker.seen_at = now()
    return worker


def record_check(worker: Worker, fault: ParfocalError | None, failed_checks: int) -> None:
    worker.fault_code, worker.fault_message = (fault.code, fault.message) if fault else (None, None)
    worker.failed_checks, worker.checked_at = failed_checks, now()


def seconds_to_next_check(worker: Worker, settings: Settings) -> float:
    return min(settings.retry_seconds * 2.0 ** min(worker.failed_checks - 1, 40), _LONGEST_WAIT_SECONDS)


def mark_seen(database: Database, lanes_by_name: Mapping[str, Lane]) -> None:
    with database.write_alongside() as session:  # A long transaction of another's must not make them look gone.
        seen = update(Worker).where(Worker.name.in_(lanes_by_name)).values(seen_at=now())
        unknown = lanes_by_name.keys() - set(session.scalars(seen.returning(Worker.name)))
    if unknown:
        with database.write() as session:
            session.execute(delete(Worker).where(Worker.seen_at < now() - timedelta(days=1)))
            for name in unknown:
                register(session, name, lanes_by_name[name])
