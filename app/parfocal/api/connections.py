"""Bounds how many connections are held and for how long, so that clients that stall cannot keep others out."""

import asyncio
import resource
import time
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

ANONYMOUS_SECONDS = 20
"""To send a request that shows no valid key or session, whole, and to take its answer."""
STALL_SECONDS = 300
"""For a known caller to send or take anything at all."""
MOST_CONNECTIONS = 2048
MOST_HEADER_BYTES = 128 * 1024

_LOOK_SECONDS = 1.0


class LimitedConnection(HttpToolsProtocol):
    """uvicorn itself times only the pause after an answer, and that only until the next byte arrives."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._waiting_since, self._unsent_bytes = time.monotonic(), 0
        self._header_bytes: int | None = 0
        self._timer = self.loop.call_later(_LOOK_SECONDS, self._end_if_stalled)
        # The other half of the process's files is for slides, the database and its own work.
        if len(self.connections) > min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, MOST_CONNECTIONS):
            others = cast(set[LimitedConnection], self.connections)
            min((each for each in others if not each._serves_known_caller), key=lambda each: each._waiting_since)._end()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._serves_known_caller:
            self._waiting_since = time.monotonic()
        cycle, was_between_requests = self.cycle, self._header_bytes is not None
        super().data_received(data)
        if was_between_requests and self.cycle is cycle and self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MOST_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The request's headers are over the limit of {MOST_HEADER_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._waiting_since = time.monotonic()
        super().on_response_complete()

    @property
    def _serves_known_caller(self) -> bool:
        if self.cycle is None or "principal" not in self.cycle.scope["state"]:
            return False
        return not self.cycle.response_complete or self.transport.get_write_buffer_size() > 0

    def _end_if_stalled(self) -> None:
        unsent_before, self._unsent_bytes = self._unsent_bytes, self.transport.get_write_buffer_size()
        answering = self.cycle is not None and not self.cycle.response_complete
        awaits_body = answering and self.cycle.more_body and not self.flow.read_paused
        is_our_turn = answering and not (awaits_body or self._unsent_bytes)
        if is_our_turn or (self._serves_known_caller and self._unsent_bytes != unsent_before):
            self._waiting_since = time.monotonic()
        if time.monotonic() - self._waiting_since > (STALL_SECONDS if self._serves_known_caller else ANONYMOUS_SECONDS):
            self._end()
        else:
            self._timer = self.loop.call_later(_LOOK_SECONDS, self._end_if_stalled)

    def _end(self) -> None:
        self.connections.discard(self)
        self.transport.abort()
