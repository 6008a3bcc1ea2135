"""What people know about a slide, and the one way of changing it."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.archive.status import queue_indexing
from parfocal.db.changes import record_changes
from parfocal.db.database import BATCH_ROWS
from parfocal.db.tables.slides import Slide, Term
from parfocal.jobs.queue import Priority

IDENTIFIERS = ("patient", "issuer", "accession")
LABELS = ("site", "diagnosis", "institution", "stain", "preparation")
"""Fields whose spellings are merged. Identifiers are not: `ab1` and `AB1` may be two patients."""
MAX_TEXT = 500
MPP_RANGE = 0.01, 100

Source = Literal["edit", "sheet", "case", "header"]

_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


def tidy(text: str) -> str | None:
    """Text as it is stored: composed, with no control or invisible characters and no stray space. None if blank."""
    spaced = " ".join(unicodedata.normalize("NFC", text).split())
    if not spaced.isprintable():
        spaced = " ".join("".join(filter(str.isprintable, spaced)).split())
    return spaced or None


@lru_cache(maxsize=4096)
def label_key(text: str) -> str:
    """The same for spellings that differ only in case, letter width, typographic marks or a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_MARKS).removesuffix(".")


def _blank_is_none(value: object) -> object:
    return tidy(value) if isinstance(value, str) else value


Text = Annotated[Annotated[str, Field(max_length=MAX_TEXT), AfterValidator(tidy)] | None, Field()]
Mpp = Annotated[
    Annotated[float, Field(ge=MPP_RANGE[0], le=MPP_RANGE[1], description="Micrometres per pixel at full resolution.")]
    | None,
    BeforeValidator(_blank_is_none),
]


class Metadata(BaseModel):
    """Fields left out stay as they are; null or blank clears one."""

    model_config = ConfigDict(extra="forbid")

    patient: Text = None
    issuer: Text = Field(None, description="Who issued the patient identifier, where an archive has several issuers.")
    accession: Text = None
    site: Text = None
    diagnosis: Text = None
    institution: Text = None
    stain: Text = None
    preparation: Text = None
    mpp: Mpp = None

    def given(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.model_fields_set & Metadata.model_fields.keys()}


class Spellings:
    """Maps `kidney` to `Kidney` if that came first. Remembers its answers, so use one per transaction."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[tuple[str, str], str | None] = {}

    def look_up(self, statements: Iterable[Mapping[str, Any]]) -> None:
        """Spares a query for each, which counts where every diagnosis is worded differently."""
        wanted = {(field, label_key(text)) for each in statements for field in LABELS if (text := each.get(field))}
        self._known |= dict.fromkeys(wanted - self._known.keys())
        for field in {field for field, _ in wanted}:
            texts = [text for each, text in wanted if each == field]
            for start in range(0, len(texts), BATCH_ROWS):
                terms = select(Term).where(Term.field == field, Term.folded.in_(texts[start : start + BATCH_ROWS]))
                self._known |= {(field, term.folded): term.spelling for term in self._session.scalars(terms)}

    def find(self, field: str, text: str) -> str:
        return self._stored(field, text) or text

    def adopt(self, field: str, text: str) -> str:
        if (spelling := self._stored(field, text)) is None:
            spelling = self._known[field, label_key(text)] = text
            self._session.add(Term(field=field, folded=label_key(text), spelling=text))
        return spelling

    def _stored(self, field: str, text: str) -> str | None:
        if field not in LABELS:
            return text
        key = field, label_key(text)
        if key not in self._known:
            with self._session.no_autoflush:
                spelling = self._session.scalar(select(Term.spelling).filter_by(field=field, folded=key[1]))
            self._known[key] = spelling
        return self._known[key]


def set_metadata(
    session: Session,
    edits: Iterable[tuple[Slide, Mapping[str, Any]]],
    source: Source,
    *,
    inherited: bool = False,
    preliminary: bool = False,
) -> list[Slide]:
    """Apply tidy values of `Metadata`'s fields, and return the slides that changed.

    `inherited` marks a diagnosis as the case's or the patient's, which never replaces the slide's own.
    """
    spellings, edits, changed, rescaled = Spellings(session), list(edits), [], []
    spellings.look_up(values for _, values in edits)
    for slide, values in edits:
        columns = _columns(slide, values, spellings, inherited=inherited, preliminary=preliminary)
        sources = dict(slide.sources or {})
        for field, value in values.items():
            if value is None and source == "sheet":  # Only an edit that clears a field keeps it from being filled.
                sources.pop(field, None)
            elif field == "mpp" or field in columns:
                sources[field] = source
        slide.sources = sources
        if not (news := {column: value for column, value in columns.items() if getattr(slide, column) != value}):
            continue
        for column, value in news.items():
            setattr(slide, column, value)
        changed.append(slide)
        # A job that still waits will read the new scale.
        waits = slide.status == "queued" and source != "edit"
        if "stated_mpp" in news and slide.relative_path is not None and not waits:
            rescaled.append(slide)
    session.flush()
    record_changes(session, [slide.key for slide in changed if slide.patches])
    queue_indexing(session, rescaled, Priority.SOMEONE_WAITS if source == "edit" else Priority.BACKLOG)
    return changed


def _columns(
    slide: Slide, values: Mapping[str, Any], spellings: Spellings, *, inherited: bool, preliminary: bool
) -> dict[str, Any]:
    columns = {field: text and spellings.adopt(field, text) for field, text in values.items() if field != "mpp"}
    if "mpp" in values:
        columns["stated_mpp"] = values["mpp"]
    if "diagnosis" in columns:
        if inherited and slide.diagnosis and not slide.diagnosis_inherited:
            del columns["diagnosis"]
        else:
            named = columns["diagnosis"] is not None
            columns |= {"diagnosis_inherited": named and inherited, "diagnosis_preliminary": named and preliminary}
    return columns


def stored_filters(session: Session, filters: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Filters with their values spelled as the archive spells them. A field with no values filters nothing."""
    spellings = Spellings(session)
    return {
        field: [spellings.find(field, tidy(value) or "") for value in values]
        for field, values in filters.items()
        if values
    }
