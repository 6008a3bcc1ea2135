"""The evaluation job."""

from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.db.tables import Job
from parfocal.errors import Conflict
from parfocal.evaluation.measuring import evaluate_archive
from parfocal.evaluation.records import keep_evaluation
from parfocal.index.refits import hasten_refit
from parfocal.jobs import kinds
from parfocal.jobs.leases import Lease
from parfocal.search.evaluation.results import EvaluationRequest
from parfocal_workers.jobs.slide_files import come_back_later

_POLL_SECONDS = 1.0


def evaluate(archive: Archive, lease: Lease) -> None:
    payload = lease.payload_of(kinds.EVALUATE)
    request = EvaluationRequest(**{name: value for name, value in payload.items() if name != "refit_id"})
    _wait_for_refit(lease, payload.get("refit_id"))
    evaluation = evaluate_archive(archive, request, with_map=True, report=lease.report)
    with lease.write() as session:
        lease.succeed(session, keep_evaluation(session, evaluation).model_dump(mode="json"))


def _wait_for_refit(lease: Lease, awaited_id: str | None) -> None:
    with lease.write() as session:
        job = lease.job(session)
        awaited = session.scalar(select(Job.status).where(Job.id == awaited_id))
        stopped = awaited in ("failed", "cancelled")
        refit_id = None if stopped else hasten_refit(session)
        job.payload = {**job.payload, "refit_id": refit_id}
    if stopped:
        raise Conflict(
            "refit_needed", "Search has not been fitted to the archive as it is now. Run `parfocal refit`, then retry."
        )
    if refit_id:
        is_new = refit_id != awaited_id  # It is more urgent than this job, and so runs first.
        come_back_later(lease, 0 if is_new else _POLL_SECONDS)
