"""Users' text as it is stored, and the types that tidy it on its way in."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

MAX_TEXT = 500


def tidy(text: str) -> str | None:
    """Text as it is stored: composed, with no control or invisible characters and no stray space. None if blank."""
    spaced = " ".join(unicodedata.normalize("NFC", text).split())
    if not spaced.isprintable():
        spaced = " ".join("".join(filter(str.isprintable, spaced)).split())
    return spaced or None


Text = Annotated[Annotated[str, Field(max_length=MAX_TEXT), AfterValidator(tidy)] | None, Field()]


def _not_blank(text: str) -> str:
    if (tidied := tidy(text)) is None:
        raise ValueError("this must not be blank")
    return tidied


Identifier = Annotated[str, Field(max_length=MAX_TEXT), AfterValidator(_not_blank)]
Line = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
"""Taken as it is, such as a path."""
