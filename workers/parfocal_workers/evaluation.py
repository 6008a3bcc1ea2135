"""The evaluation job."""

from parfocal.archive.evaluating import evaluate_archive
from parfocal.archive.evaluations import keep_evaluation
from parfocal.archive.handle import Archive
from parfocal.jobs.leases import Lease
from parfocal.search.evaluation.results import EvaluationRequest


def evaluate(archive: Archive, lease: Lease) -> None:
    evaluation = evaluate_archive(archive, EvaluationRequest(**lease.payload), with_map=True, report=lease.report)
    with lease.write() as session:
        lease.succeed(session, keep_evaluation(session, evaluation).model_dump(mode="json"))
