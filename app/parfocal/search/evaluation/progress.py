"""Reporting the progress of long work, as a share from 0 to 1."""

from collections.abc import Callable

Report = Callable[[float], None]


def unreported(_: float) -> None:
    pass


def between(report: Report, start: float, end: float) -> Report:
    """For a part of the work, which counts from 0 to 1 itself."""
    return lambda done: report(start + (end - start) * done)
