"""Gives each request an id, and reports it to the log, the metrics and the audit trail."""

import logging
import time

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parfocal import logs
from parfocal.api.auditing import Auditor
from parfocal.api.metrics import Metrics
from parfocal.api.problems import problem_response
from parfocal.archive.handle import Archive
from parfocal.db.base import new_id

log = logging.getLogger(__name__)


class Observation:
    def __init__(self, app: ASGIApp, archive: Archive) -> None:
        self._app = app
        self._auditor = Auditor(archive)
        self._metrics = Metrics(archive, lambda: self._auditor.lost)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._observe(scope, receive, send)
        elif scope["type"] == "lifespan":
            with self._auditor.collecting():
                await self._app(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _observe(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Never reset: the request's task ends with it, after the server has logged any exception.
        logs.request_id.set(request_id := new_id())
        state = scope.setdefault("state", {})
        state["metrics"] = self._metrics
        started, status, audited = time.perf_counter(), 0, False

        async def observed_send(message: Message) -> None:
            nonlocal status, audited
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-Id"] = request_id
                # Before the answer leaves, so that nothing is shown without its entry.
                audited = await self._auditor.note(scope, _operation(scope), status)
            await send(message)

        try:
            await self._app(scope, receive, observed_send)
        except Exception as error:
            if not status:
                await problem_response(error)(scope, receive, observed_send)
            raise
        finally:
            seconds, operation = time.perf_counter() - started, _operation(scope)
            self._metrics.observe(operation, status, seconds)
            if audited or status >= 400:  # Probes, static files and further tiles would drown the rest.
                actor_id = state["principal"].id if "principal" in state else None
                fields = {"operation": operation, "status": status, "took_ms": round(1000 * seconds, 1)}
                log.info("Request answered", extra={"fields": fields | {"actor_id": actor_id}})


def _operation(scope: Scope) -> str:
    """Stands for the URL, whose path and query may name a patient."""
    return getattr(scope.get("route"), "name", None) or "unrouted"
