"""What `verify` and `doctor` report."""

from typing import Literal

from pydantic import BaseModel


class Finding(BaseModel):
    level: Literal["ok", "warning", "fault"]
    code: str
    message: str
    fix: str | None = None
    examples: list[str] = []


def ok(code: str, message: str) -> Finding:
    return Finding(level="ok", code=code, message=message)


def warning(code: str, message: str, fix: str) -> Finding:
    return Finding(level="warning", code=code, message=message, fix=fix)


def fault(code: str, message: str, fix: str) -> Finding:
    return Finding(level="fault", code=code, message=message, fix=fix)
