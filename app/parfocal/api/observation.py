"""Request ids, logs, metrics and the audit trail."""

from starlette.types import ASGIApp, Receive, Scope, Send

from parfocal.archive.handle import Archive


class Observation:
    def __init__(self, app: ASGIApp, archive: Archive) -> None:
        self._app, self._archive = app, archive

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)
