"""Every failure a user can meet: a stable code, and a message that names the cause and the remedy."""

from typing import ClassVar


class ParfocalError(Exception):
    """Messages reach users but never logs, so they may name a file or a patient."""

    http_status: ClassVar[int] = 500

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Unauthenticated(ParfocalError):
    http_status = 401


class Forbidden(ParfocalError):
    http_status = 403


class NotFound(ParfocalError):
    http_status = 404


class Conflict(ParfocalError):
    http_status = 409


class TooLarge(ParfocalError):
    http_status = 413


class InvalidInput(ParfocalError):
    http_status = 422


class SlideError(InvalidInput):
    """The slide itself is at fault, so trying again unchanged will not help."""


class Unavailable(ParfocalError):
    """Something Parfocal depends on is away; trying again later may help."""

    http_status = 503


class DiskFull(Unavailable):
    http_status = 507
