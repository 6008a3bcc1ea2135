"""One spelling for each label, and filters that use it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from parfocal.db.batches import scalars_where_in
from parfocal.db.changes import record_changes
from parfocal.db.tables import Slide, Term
from parfocal.metadata.fields import LABELS, label_key
from parfocal.text import tidy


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
            terms = scalars_where_in(self._session, select(Term).filter_by(field=field), Term.folded, texts)
            self._known |= {(field, term.folded): term.spelling for term in terms}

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
