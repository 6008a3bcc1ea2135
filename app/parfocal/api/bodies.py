"""Reading bodies as large as a slide."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

_CHUNK_BYTES = 4 * 1024**2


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
