"""Leases, retries and fencing, with handlers that misbehave on cue."""

import errno
import sqlite3
import time
from datetime import timedelta

import pytest
from sqlalchemy import event, func, select, update

from parfocal.db.base import now
from parfocal.db.changes import changed_since, record_changes
from parfocal.db.database import state_of
from parfocal.db.tables import Change, Job, Slide, Term
from parfocal.errors import InvalidInput, Unavailable
from parfocal.jobs.leases import LeaseLost, claim
from parfocal.jobs.queue import Priority, cancel, enqueue, get_job
from parfocal_workers.duties import housekeeping
from parfocal_workers.duties.sweeper import sweep
from parfocal_workers.registry import HANDLERS
from parfocal_workers.runtime.runner import run_next
from tests.support.archives import run_jobs
from tests.support.operations import add_labelled
from tests.support.servers import wait_until


@pytest.fixture
def handled_by(monkeypatch):
    def register(handler):
        monkeypatch.setitem(HANDLERS, "trial", "parfocal_workers.registry:trial")
        monkeypatch.setattr("parfocal_workers.registry.trial", handler, raising=False)

    return register


def add_job(archive, **options):
    with archive.write() as session:
        return enqueue(session, "trial", **options).id


def job(archive, job_id):
    with archive.read() as session:
        return get_job(session, job_id)


def set_on_jobs(archive, **values):
    with archive.write() as session:
        session.execute(update(Job).values(values))


def terms(archive):
    with archive.read() as session:
        return session.scalars(select(Term.spelling)).all()


def commit_term(lease, text):
    with lease.write() as session:
        session.add(Term(field="site", folded=text, spelling=text))
        lease.succeed(session)


def test_a_worker_presumed_dead_cannot_commit_late(archive):
    job_id = add_job(archive)
    late = claim(archive.database, "bulk", 60)
    set_on_jobs(archive, lease_until=now() - timedelta(seconds=1))
    sweep(archive)
    successor = claim(archive.database, "bulk", 60)

    with pytest.raises(LeaseLost):
        commit_term(late, "late")
    late.heartbeat()
    with pytest.raises(LeaseLost):
        late.report(0.5)
    commit_term(successor, "in time")
    assert terms(archive) == ["in time"]
    assert (job(archive, job_id).status, job(archive, job_id).attempts) == ("succeeded", 2)


def test_heartbeats_keep_a_job_that_outlasts_its_first_lease(open_archive, handled_by):
    archive = open_archive(lease_seconds=1)

    def slow(archive, lease):
        lease.report(0.25)
        first = job(archive, lease.job_id).lease_until
        while now() < first or job(archive, lease.job_id).lease_until < now() + timedelta(seconds=0.7):
            time.sleep(0.02)
        sweep(archive)
        assert job(archive, lease.job_id).progress == 0.25

    handled_by(slow)
    job_id = add_job(archive)
    run_next(archive, "bulk")
    assert (job(archive, job_id).status, job(archive, job_id).attempts) == ("succeeded", 1)


def test_retries_back_off_and_end(open_archive, database_url, handled_by):
    archive = open_archive(database_url=database_url, retry_seconds=100, max_attempts=3)

    def away(*_):
        raise Unavailable("away", "It is away.")

    handled_by(away)
    job_id = add_job(archive)
    for wait_seconds in (100, 200):
        run_jobs(archive)
        assert (job(archive, job_id).run_after - now()).total_seconds() == pytest.approx(wait_seconds, abs=30)
        set_on_jobs(archive, run_after=now())
    run_jobs(archive)
    ended = job(archive, job_id)
    assert (ended.status, ended.attempts, ended.error_code) == ("failed", 3, "away")


@pytest.mark.parametrize(
    ("error", "code", "attempts"),
    [
        (InvalidInput("wrong", "It is wrong."), "wrong", 1),
        (OSError(errno.ENOSPC, "No space left on device"), "disk_full", 3),
        (MemoryError(), "out_of_memory", 3),
        (KeyError("Jane Doe"), "internal_error", 3),
    ],
)
def test_a_failed_job_commits_nothing(open_archive, handled_by, error, code, attempts):
    archive = open_archive()

    def fail(_, lease):
        with lease.write() as session:
            session.add(Term(field="site", folded="half", spelling="half"))
            lease.succeed(session)
            session.flush()
            raise error

    handled_by(fail)
    job_id = add_job(archive)
    run_jobs(archive)
    ended = job(archive, job_id)
    assert (ended.status, ended.error_code, ended.attempts, terms(archive)) == ("failed", code, attempts, [])
    assert "Jane" not in ended.error_message


def test_a_database_that_is_really_full_makes_the_job_wait_for_room(open_archive, handled_by):
    archive = open_archive()
    handled_by(lambda _, lease: commit_term(lease, "x" * 4_000_000))
    job_id = add_job(archive)

    def limit(connection: sqlite3.Connection, _):
        connection.execute(f"PRAGMA max_page_count = {connection.execute('PRAGMA page_count').fetchone()[0] + 20}")

    archive.database.engine.dispose()
    event.listen(archive.database.engine, "connect", limit)
    run_jobs(archive)
    waiting = job(archive, job_id)
    assert (waiting.status, waiting.attempts, waiting.error_code, terms(archive)) == ("queued", 0, "disk_full", [])

    event.remove(archive.database.engine, "connect", limit)
    archive.database.engine.dispose()
    wait_until(lambda: run_next(archive, "bulk"), what="the worker to check itself")
    assert job(archive, job_id).status == "succeeded"


def test_a_cancelled_job_commits_nothing(archive, handled_by):
    def cancelled_meanwhile(archive, lease):
        with archive.write() as session:
            cancel(session, Job.id == lease.job_id)
        commit_term(lease, "late")

    handled_by(cancelled_meanwhile)
    job_id = add_job(archive)
    run_jobs(archive)
    assert (job(archive, job_id).status, terms(archive)) == ("cancelled", [])


def test_the_most_urgent_runs_first_and_a_subject_runs_alone(archive):
    backlog = add_job(archive, priority=Priority.BACKLOG)
    urgent = add_job(archive, subject="same")
    assert claim(archive.database, "bulk", 60).job_id == urgent
    assert add_job(archive, subject="same") == add_job(archive, subject="same") != urgent
    assert claim(archive.database, "bulk", 60).job_id == backlog
    assert claim(archive.database, "bulk", 60) is None


def test_old_jobs_go_but_the_latest_of_each_stays(archive):
    add_labelled(archive, 1)
    with archive.read() as session:
        key = session.scalar(select(Slide.key))
    _, of_slide, _, of_archive, failed = (add_job(archive, slide_key=each) for each in (key, key, None, None, None))
    with archive.write() as session:
        session.execute(update(Job).values(status="succeeded", finished_at=now() - timedelta(days=31)))
        get_job(session, failed).status = "failed"
    waiting = add_job(archive)

    housekeeping.tidy_up(archive)
    with archive.read() as session:
        assert set(session.scalars(select(Job.id).filter_by(kind="trial"))) == {of_slide, of_archive, failed, waiting}


def test_pruning_the_change_log_changes_no_answer(archive, monkeypatch):
    monkeypatch.setattr(housekeeping, "RECENT_CHANGES", 5)
    with archive.write() as session:
        for step in range(60):
            record_changes(session, [step % 7 if step > 2 else 100 + step])

    def answers():
        with archive.read() as session:
            return [changed_since(session, counter) for counter in range(state_of(session).counter + 1)]

    before = answers()
    housekeeping.tidy_up(archive)
    assert answers() == before
    with archive.read() as session:
        assert session.scalar(select(func.count()).select_from(Change)) == 10
