"""Prometheus metrics. Those of slides and jobs come from the database, so any API process speaks for all workers."""

import shutil
from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from parfocal.access.audit import pending_files
from parfocal.archive.handle import Archive
from parfocal.db.base import now
from parfocal.db.database import state_of
from parfocal.db.tables import Job, JobStatus, Root, Slide, SlideStatus
from parfocal.jobs.workers import live_workers

_BUCKET_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics(Collector):
    def __init__(self, archive: Archive, audit_entries_lost: Callable[[], int]) -> None:
        self._archive, self._audit_entries_lost = archive, audit_entries_lost
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._requests = Counter(
            "parfocal_http_requests", "Requests answered.", ["operation", "status"], registry=self.registry
        )
        self._seconds = Histogram(
            "parfocal_http_request_seconds",
            "Time until the answer was sent.",
            ["operation"],
            buckets=_BUCKET_SECONDS,
            registry=self.registry,
        )

    def observe(self, operation: str, status: int, seconds: float) -> None:
        self._requests.labels(operation, status).inc()
        self._seconds.labels(operation).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        settings = self._archive.settings
        yield _gauge("disk_free_bytes", "Free space in the data folder.", shutil.disk_usage(settings.home).free)
        yield _gauge("audit_pending", "Audit entries not yet in the database.", len(pending_files(settings)))
        yield CounterMetricFamily(
            "parfocal_audit_lost", "Audit entries that reached only the log.", self._audit_entries_lost()
        )
        try:
            with self._archive.read() as session:
                stored = list(_stored_metrics(session))
        except OperationalError:
            stored = []
        yield _gauge("database_up", "Whether the database answers.", bool(stored))
        yield from stored


def _stored_metrics(session: Session) -> Iterator[Metric]:
    for name, column, statuses in (("slides", Slide.status, SlideStatus), ("jobs", Job.status, JobStatus)):
        counts = dict(session.execute(select(column, func.count()).group_by(column)).all())
        family = GaugeMetricFamily(f"parfocal_{name}", f"{name.title()} by status.", labels=["status"])
        for status in get_args(statuses):
            family.add_metric([status], counts.get(status, 0))
        yield family
    started = session.scalar(select(func.min(Job.started_at)).where(Job.status == "running"))
    longest = (now() - started).total_seconds() if started else 0
    yield _gauge("longest_running_job_seconds", "How long the oldest running job has run.", longest)
    yield _gauge("jobs_paused", "Whether bulk jobs are paused.", state_of(session).paused)
    away = session.scalars(select(func.count()).where(Root.away)).one()
    yield _gauge("roots_away", "Slide folders that cannot be reached.", away)
    workers = live_workers(session)
    yield _gauge("workers", "Workers seen in the last minute.", len(workers))
    yield _gauge("workers_faulty", "Workers that have stopped taking jobs.", sum(bool(w.fault_code) for w in workers))


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"parfocal_{name}", description, float(value))
