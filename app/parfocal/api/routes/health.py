"""Probes and metrics, for load balancers, orchestrators and Prometheus."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from parfocal.api.auth import OpenArchive, Viewer
from parfocal.db.database import state_of

router = APIRouter(tags=["Health"])


@router.get("/healthz")
async def check_alive() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
def check_ready(archive: OpenArchive) -> dict[str, str]:
    """The database answers, which is all that a search needs."""
    with archive.read() as session:
        state_of(session)
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(_: Viewer, request: Request) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(generate_latest(request.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
