"""Checking a command's options with the models that check REST requests."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from parfocal.errors import InvalidInput, in_plain_words

_OPTIONS = {
    "k": "-k",
    "filters": "--filter",
    "events": "--event",
    "study_uid": "--study",
    "series_uid": "--series",
    "url": "URL",
}
"""Those that are not named after their field."""


@contextmanager
def options_checked(depth: int = 0) -> Iterator[None]:
    """`depth` is where the field stands in a fault's location: 1 under a tagged union."""
    try:
        yield
    except ValidationError as error:
        faults = [
            ": ".join([*map(_option, each["loc"][depth : depth + 1]), in_plain_words(each)]) for each in error.errors()
        ]
        raise InvalidInput("invalid_request", f"{'; '.join(faults)}.") from None


def _option(field: object) -> str:
    return _OPTIONS.get(str(field), f"--{field}".replace("_", "-"))
