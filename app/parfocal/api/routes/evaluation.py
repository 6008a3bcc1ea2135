"""Measuring search on the archive's own diagnoses."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from parfocal.api.auth import Admin, OpenArchive, Viewer
from parfocal.db.paging import Page, Paging, newest_first
from parfocal.db.tables import EvaluationRow
from parfocal.evaluation import records
from parfocal.jobs.views import JobView
from parfocal.search.evaluation.report import report_of
from parfocal.search.evaluation.results import Evaluation, EvaluationRequest

router = APIRouter(prefix="/evaluations", tags=["Evaluation"])


def report_response(html: str) -> HTMLResponse:
    """A report carries its own styles, and nothing that may run or be fetched."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


@router.post("", status_code=202)
def start_evaluation(_: Admin, archive: OpenArchive, request: EvaluationRequest | None = None) -> JobView:
    """When the job has succeeded, its `result` holds the evaluation's `id` and its accuracy."""
    with archive.write() as session:
        return JobView.of(records.request_evaluation(session, request or EvaluationRequest.model_validate({})))


@router.get("")
def list_evaluations(
    _: Viewer, archive: OpenArchive, paging: Annotated[Paging, Query()]
) -> Page[records.EvaluationView]:
    """Newest first, with those made by `parfocal evaluate`."""
    with archive.read() as session:
        return newest_first(session, select(EvaluationRow), EvaluationRow.key, paging, records.EvaluationView.of)


@router.get("/advice")
def get_advice(_: Viewer, archive: OpenArchive) -> records.AdviceView:
    """What a search does where its request is silent, and the cross-validation behind that."""
    with archive.read() as session:
        return records.current_advice(session)


@router.get("/{evaluation_id}", response_model=Evaluation)
def get_evaluation(_: Viewer, archive: OpenArchive, evaluation_id: str) -> Response:
    with archive.read() as session:
        return Response(records.evaluation_json(session, evaluation_id), media_type="application/json")


@router.get("/{evaluation_id}/report", response_class=HTMLResponse)
def get_evaluation_report(_: Viewer, archive: OpenArchive, evaluation_id: str) -> HTMLResponse:
    """One self-contained HTML file."""
    with archive.read() as session:
        document = records.evaluation_json(session, evaluation_id)
    return report_response(report_of(Evaluation.model_validate_json(document)))
