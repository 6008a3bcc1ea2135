"""Probes for load balancers and orchestrators."""

from fastapi import APIRouter

from parfocal.api.auth import OpenArchive
from parfocal.db.database import state_of

router = APIRouter(tags=["Health"])


@router.get("/healthz")
async def check_alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def check_ready(archive: OpenArchive) -> dict[str, str]:
    with archive.read() as session:
        state_of(session)
    return {"status": "ok"}
