"""Bounds request bodies as they arrive."""

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parfocal.settings import Settings


def allow_body(request: Request, setting: str) -> None:
    """Before reading a body, raise its limit from `max_json_bytes` to the named setting."""
    request.state.body_limit = setting


class BodyLimit:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, received = Request(scope), 0
        announced = request.headers.get("Content-Length", "")

        def check(size: int) -> None:
            setting = getattr(request.state, "body_limit", "max_json_bytes")
            if size > (limit := getattr(self._settings, setting)):
                # FastAPI turns any other exception raised while it reads a body into a plain 400.
                remedy = f"Send less, or raise PARFOCAL_{setting.upper()}."
                raise HTTPException(413, f"This request is over the limit of {limit:,} bytes. {remedy}")

        async def bounded_receive() -> Message:
            nonlocal received
            if not received and announced.isdecimal():
                check(int(announced))
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        return await self._app(scope, bounded_receive, send)
