"""Waiting for jobs, with a progress bar. Call inside `embedded_workers`."""

import time
from collections.abc import Collection

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from sqlalchemy import func, select

from parfocal.archive.handle import Archive
from parfocal.archive.status import INDEX_JOB
from parfocal.archive.storing import REFIT_JOB
from parfocal.cli.output import say
from parfocal.db.tables.jobs import Job
from parfocal.errors import ParfocalError
from parfocal.jobs.queue import UNFINISHED, get_job
from parfocal.jobs.views import JobView

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 15


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    return Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, speed_estimate_period=600
    )


def wait_for_job(archive: Archive, job_id: str, description: str) -> JobView:
    """The job once it has succeeded. Raises its error if it does not."""
    idleness = _Idleness(archive)
    with progress_bar() as bar:
        task = bar.add_task(description, total=1)
        while True:
            with archive.read() as session:
                job = JobView.of(get_job(session, job_id))
            if job.status == "succeeded":
                return job
            if job.status == "cancelled":
                raise ParfocalError("cancelled", "The job was cancelled. Run the command again to restart it.")
            if job.status == "failed" and job.error:
                raise ParfocalError(job.error.code, job.error.message)
            bar.update(task, completed=job.progress)
            idleness.rest(_POLL_SECONDS)


def wait_for_slides(archive: Archive, slide_keys: Collection[int]) -> None:
    wanted, total, idleness = set(slide_keys), None, _Idleness(archive)
    unfinished = select(Job.slide_key, Job.progress).where(Job.kind == INDEX_JOB, UNFINISHED)
    with progress_bar() as bar:
        task = bar.add_task("Indexing")
        while True:
            started = time.monotonic()
            with archive.read() as session:
                left = [progress for key, progress in session.execute(unfinished) if key in wanted]
            if not left:
                return
            total = total or len(left)
            description = f"Indexing: {total - len(left):,} of {total:,} slides"
            bar.update(task, total=total, completed=total - len(left) + sum(left), description=description)
            idleness.rest(max(_POLL_SECONDS, 20 * (time.monotonic() - started)))  # A long backlog is slow to count.


def wait_for_refits(archive: Archive) -> None:
    """So that the archive is left settled, and the same whenever it is next searched."""
    while True:
        with archive.read() as session:
            job_id = session.scalar(select(Job.id).where(Job.subject == REFIT_JOB, UNFINISHED))
        if job_id is None:
            return
        wait_for_job(archive, job_id, "Fitting the search to the archive")


class _Idleness:
    """Says once that nothing is being done, instead of waiting in silence."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._since, self._said = archive, time.monotonic(), False

    def rest(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._said:
            return
        with self._archive.read() as session:
            if session.scalar(select(func.count()).where(Job.status == "running")):
                self._since = time.monotonic()
        if time.monotonic() - self._since > _PATIENCE_SECONDS:
            self._said = True
            say("No job is running. Check that a worker is up, that jobs are not paused and that the share is mounted.")
