"""The web application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from parfocal.api.auth import Authentication, configure_single_sign_on
from parfocal.api.examples import add_examples
from parfocal.api.idempotency import Idempotency, document_idempotency
from parfocal.api.limits import BodyLimit
from parfocal.api.observation import Observation
from parfocal.api.problems import DOCUMENTED, answer_errors_with_problems
from parfocal.api.routes import (
    administration,
    bulk,
    evaluation,
    health,
    hospital,
    jobs,
    search,
    session,
    single_sign_on,
    slides,
    training,
    workbench,
)
from parfocal.archive.handle import Archive
from parfocal.web.pages import add_pages

API_PREFIX = "/api/v1"


def create_app(archive: Archive) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        with archive.live_index.maintained():
            yield

    app = FastAPI(
        lifespan=lifespan,
        title="Parfocal",
        summary="Search pathology slide archives by appearance.",
        version=version("parfocal"),
        docs_url=None,  # FastAPI's own page loads its scripts from the internet.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.archive = archive
    answer_errors_with_problems(app)
    for feature in (workbench, slides, search, jobs, bulk, hospital, evaluation, training, session, administration):
        app.include_router(feature.router, prefix=API_PREFIX, responses=DOCUMENTED)
    for router in (health.router, session.open_router, single_sign_on.router):
        app.include_router(router, responses=DOCUMENTED)
    configure_single_sign_on(app)
    document_idempotency(app)
    add_examples(app)
    # The last one added sees a request first.
    app.add_middleware(Idempotency, archive=archive)
    app.add_middleware(BodyLimit, settings=archive.settings)
    app.add_middleware(Authentication, archive=archive)
    app.add_middleware(Observation, archive=archive)
    add_pages(app)
    return app
