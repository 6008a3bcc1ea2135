"""Request bodies: bounding them as they arrive, and reading those as large as a slide."""

import shutil
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from parfocal.settings import Settings

_CHUNK_BYTES = 4 * 1024**2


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


def read_by_hand(content: dict[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`. FastAPI would read the body before the role is checked or the limit is raised."""
    return {"requestBody": {"required": True, "content": content}}


def save_part(part: UploadFile, path: Path) -> None:
    with path.open("wb") as target:
        shutil.copyfileobj(part.file, target, 1024**2)


async def large_chunks(request: Request) -> AsyncGenerator[bytes, None]:
    """Each write to disk goes through a thread, which costs more than writing one packet does."""
    pending, size_bytes = [], 0
    try:
        async for piece in request.stream():
            pending.append(piece)
            if (size_bytes := size_bytes + len(piece)) >= _CHUNK_BYTES:
                yield b"".join(pending)
                pending, size_bytes = [], 0
    except ClientDisconnect:
        yield b"".join(pending)  # A resumable upload keeps it.
        raise
    yield b"".join(pending)


@asynccontextmanager
async def large_form(request: Request, max_fields: int) -> AsyncIterator[FormData]:
    """As `request.form`, for a multipart body with one file."""
    try:
        form = await MultiPartParser(request.headers, large_chunks(request), max_files=1, max_fields=max_fields).parse()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from None
    try:
        yield form
    finally:
        await form.close()
