"""The fields of a slide's metadata, and how their values are spelled."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from parfocal.db.changes import record_changes
from parfocal.db.database import BATCH_ROWS
from parfocal.db.tables.slides import Slide, Term

IDENTIFIERS = ("patient", "issuer", "accession")
LABELS = ("site", "diagnosis", "institution", "stain", "preparation")
"""Fields whose spellings are merged. Identifiers are not: `ab1` and `AB1` may be two patients."""
KEPT = "+"
"""Starts the name under which a kept column's values travel among the fields."""
MAX_TEXT = 500
MPP_RANGE = 0.01, 100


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


def same(field: str, one: object, other: object) -> bool:
    if field in LABELS and isinstance(one, str) and isinstance(other, str):
        return label_key(one) == label_key(other)
    return one == other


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

    def respell(self, field: str, text: str) -> None:
        """Make this the spelling of its label, on every slide."""
        if (before := self.adopt(field, text)) != text:
            self._session.get_one(Term, (field, label_key(text))).spelling = self._known[field, label_key(text)] = text
            respelled = update(Slide).where(getattr(Slide, field) == before).values({field: text})
            record_changes(self._session, self._session.scalars(respelled.returning(Slide.key)).all())

    def _stored(self, field: str, text: str) -> str | None:
        if field not in LABELS:
            return text
        key = field, label_key(text)
        if key not in self._known:
            with self._session.no_autoflush:
                spelling = self._session.scalar(select(Term.spelling).filter_by(field=field, folded=key[1]))
            self._known[key] = spelling
        return self._known[key]


def stored_filters(session: Session, filters: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Filters with their values spelled as the archive spells them. A field with no values filters nothing."""
    spellings = Spellings(session)
    return {
        field: [spellings.find(field, tidy(value) or "") for value in values]
        for field, values in filters.items()
        if values
    }


def has_any(field: str, values: Sequence[str]) -> ColumnElement[bool]:
    """An empty value accepts slides where the field is blank."""
    column: InstrumentedAttribute[str | None] = getattr(Slide, field)
    return column.in_(values) | column.is_(None) if "" in values else column.in_(values)
