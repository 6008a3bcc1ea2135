"""Loading a sheet into the archive in one transaction, and reporting what became of its rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Row, insert, select, update
from sqlalchemy.orm import Session, load_only

from parfocal.archive.cases import apply_cases
from parfocal.archive.handle import Archive
from parfocal.archive.metadata import IDENTIFIERS, LABELS
from parfocal.archive.sheets.columns import KEPT
from parfocal.archive.sheets.matching import described_elsewhere, near_miss, places_of
from parfocal.archive.sheets.names import ANCHOR, Match, Scope, match
from parfocal.archive.sheets.reading import Entry, Sheet, listed
from parfocal.archive.sheets.stored import ids_of_several_issuers, refresh, value_of
from parfocal.archive.sheets.values import same
from parfocal.archive.slides import slides_by_key
from parfocal.archive.tombstones import Mark, accession_mark, buried, name_mark, patient_mark
from parfocal.db.base import Json, new_id
from parfocal.db.batches import batched
from parfocal.db.statistics import analysed
from parfocal.db.tables.sheets import SheetRow, SheetScope
from parfocal.db.tables.slides import Slide

WHOLE_ARCHIVE = Scope()

_MOST_SHOWN = 20
_NEEDED = (
    *("name", "status", "relative_path", "duplicate_of_key", "patches", "stated_mpp", "attributes", "sources"),
    *("unconfirmed", "diagnosis_inherited", "diagnosis_preliminary", *IDENTIFIERS, *LABELS),
)
"""A slide's other columns are fetched only if they are asked for."""
_LOOKED_UP = {"slides": "stem, duplicate_of_key, accession, patient", "sheet_rows": "slide_key, key, key_field"}
_STORED = select(
    *(getattr(SheetRow, name) for name in ("id", "key", "detail", "scope_id", "slide_key", "settled", "stated"))
)


class Example(BaseModel):
    slide: str
    field: str
    old: str | float | None
    new: str | float | None


class Report(BaseModel):
    """The lists of integers hold row numbers, as a spreadsheet shows them."""

    applied: bool
    columns: dict[str, str] = Field(description="The heading that each field was read from.")
    kept: list[str] = Field(description="The other columns that are stored, as attributes.")
    ignored: list[str] = Field(description="The columns that are not stored.")
    matched: int = Field(0, description="Rows that found their slides.")
    slides_changed: int = 0
    changes: dict[str, int] = Field({}, description="Values changed, by field.")
    examples: list[Example] = []
    unmatched: list[int] = Field([], description="Kept for slides that arrive later, if they name any.")
    ambiguous: list[int] = Field([], description="They may mean several slides, and none gets them.")
    conflicting: list[int] = []
    invalid: list[int] = []
    outdated: list[int] = Field([], description="A value of theirs has been corrected since, and stays so.")
    deleted: list[int] = Field([], description="They name a deleted slide or patient, and are not stored.")
    messages: list[str] = Field([], description="Advice, and the causes of the first faults.")


def load_sheet(
    archive: Archive,
    sheet: Sheet,
    scope: Scope = WHOLE_ARCHIVE,
    *,
    dry_run: bool = False,
    overwrite: bool = False,
    before_scan: bool = False,
) -> Report:
    """`before_scan` says that the scope's own slides are yet to come, so that no slide elsewhere is taken for one."""
    with archive.write() as session:
        report = _Loading(session, sheet, scope, overwrite, before_scan).run()
        if dry_run:
            report.applied = False
            session.rollback()
    return report


class _Loading:
    def __init__(self, session: Session, sheet: Sheet, scope: Scope, overwrite: bool, before_scan: bool) -> None:
        self._session, self._sheet, self._scope = session, sheet, scope
        self._overwrite, self._before_scan = overwrite, before_scan
        self._id, self._scope_id = new_id(), _scope_id(session, scope)
        self._report = Report(
            applied=True,
            columns={field: heading for field, heading in sheet.columns.items() if not field.startswith(KEPT)},
            kept=[heading for field, heading in sheet.columns.items() if field.startswith(KEPT)],
            ignored=sheet.ignored,
            unmatched=list(sheet.keyless),
            messages=[*sheet.notes, *(fault.message for fault in sheet.faults[:_MOST_SHOWN])],
        )
        for fault in sheet.faults:
            getattr(self._report, fault.kind).extend(fault.numbers)
        self._entry_of: dict[int, Entry | None] = {}
        """By the key of each slide that the sheet reaches: its own entry, if it has one."""
        self._news: dict[int, list[str]] = {}
        self._changed: set[int] = set()
        self._waiting: list[Entry] = []

    def run(self) -> Report:
        gone = buried(self._session, (mark for entry in self._sheet.entries for mark in _marks(entry)))
        by_stem: dict[str, list[Entry]] = defaultdict(list)
        shared: dict[str, list[Entry]] = {"accession": [], "patient": []}
        for entry in self._sheet.entries:
            if gone and any(mark in gone and mark[0] != "name" for mark in _marks(entry)):
                self._report.deleted += entry.numbers
            elif entry.key_field == "slide":
                by_stem[entry.key.rpartition("/")[2]].append(entry)
            else:
                shared[entry.key_field].append(entry)
        for stems in analysed(self._session, batched(by_stem), _LOOKED_UP):
            self._store_slide_entries(stems, [entry for stem in stems for entry in by_stem[stem]], gone)
        self._refresh_slides()
        self._report_near_misses()
        for key_field, entries in shared.items():
            for batch in analysed(self._session, batched(entries), _LOOKED_UP):
                self._store_shared_entries(key_field, batch)
            self._refresh_slides()
        self._report.slides_changed = len(self._changed)
        for numbers in ("unmatched", "ambiguous", "conflicting", "outdated", "deleted"):
            getattr(self._report, numbers).sort()
        return self._report

    def _store_slide_entries(self, stems: list[str], entries: list[Entry], gone: set[Mark]) -> None:
        places = places_of(self._session, Slide.stem.in_(stems))
        matches = match([(entry.key, entry.detail) for entry in entries], places, self._scope)
        for batch in batched(zip(entries, matches, strict=True)):
            self._store_matches(batch, gone)

    def _store_matches(self, pairs: list[tuple[Entry, Match]], gone: set[Mark]) -> None:
        slide_keys = [found.places[0].slide_key for _, found in pairs if len(found.places) == 1]
        history: dict[int | None, list[Row[Any]]] = defaultdict(list)
        for row in self._session.execute(_STORED.where(SheetRow.slide_key.in_(slide_keys)).order_by(SheetRow.id)):
            history[row.slide_key].append(row)
        waiting = self._stored_by_key("slide", [entry.key for entry, _ in pairs])
        outsiders = [found.places[0].slide_key for _, found in pairs if found.outside]
        taken = described_elsewhere(self._session, outsiders, self._scope_id)

        rows, rebound = [], []
        for entry, found in pairs:
            found = Match([]) if found.outside and self._before_scan else found
            key = found.places[0].slide_key if found.places else None
            if found.ambiguous:
                self._report_ambiguous(entry, [place.file for place in found.places])
                continue
            if found.outside and key in taken:
                found, key = Match([]), None
            # A deleted slide's bare name may fit a namesake as well.
            certain = key is not None and ("/" in entry.key or bool(self._scope.paths and not found.outside))
            if _name_mark(entry) in gone and not certain and not any(r.key == entry.key for r in history[key]):
                self._report.deleted += entry.numbers
                continue
            earlier = [row for row in waiting[entry.key, entry.detail] if row.scope_id == self._scope_id]
            stated = self._unheard(entry, [*history[key], *earlier])
            binding = {"slide_key": key, "settled": key is not None and not found.outside, "outside": found.outside}
            if stated:
                rows.append(self._row(entry, stated) | binding)
            if key is None:
                self._report.unmatched += entry.numbers
                self._waiting.append(entry)
                continue
            rebound += [
                {"id": row.id, **binding}
                for row in (*earlier, *history[key])
                if not row.settled and row.detail == entry.detail
            ]
            self._report.matched += len(entry.numbers)
            self._entry_of[key] = entry
            if stated and not found.outside:
                self._news[key] = list(stated)
        self._insert(rows)
        if rebound:
            self._session.execute(update(SheetRow), rebound)

    def _store_shared_entries(self, key_field: str, entries: list[Entry]) -> None:
        keys, column = [entry.key for entry in entries], getattr(Slide, key_field)
        history = self._stored_by_key(key_field, keys)
        slides = defaultdict(list)
        for key, slide_key, issuer in self._session.execute(
            select(column, Slide.key, Slide.issuer).where(column.in_(keys))
        ):
            slides[key].append((slide_key, issuer))
        shared_ids = ids_of_several_issuers(self._session, keys) if key_field == "patient" else ()
        rows = []
        for entry in entries:
            if entry.key in shared_ids and not entry.detail:
                self._report_ambiguous(
                    entry, sorted({f"a patient of {issuer}" for _, issuer in slides[entry.key] if issuer})
                )
                continue
            if stated := self._unheard(entry, history[entry.key, entry.detail]):
                rows.append(self._row(entry, stated) | {"slide_key": None, "settled": False, "outside": False})
            if reached := [key for key, issuer in slides[entry.key] if entry.detail in ("", issuer)]:
                self._report.matched += len(entry.numbers)
                self._entry_of |= dict.fromkeys(reached)
                latest = _latest([*(row.stated for row in history[entry.key, entry.detail]), stated])
                if not all(same(field, latest[field], value) for field, value in entry.stated.items()):
                    self._report.outdated += entry.numbers
            else:
                self._report.unmatched += entry.numbers
        self._insert(rows)

    def _refresh_slides(self) -> None:
        report, counts = self._report, Counter(self._report.changes)
        lean = select(Slide).options(load_only(*(getattr(Slide, name) for name in _NEEDED)))
        for keys in batched(self._entry_of):
            found = {slide.key: slide for slide in self._session.scalars(lean.where(Slide.key.in_(keys)))}
            originals = {slide.duplicate_of_key for slide in found.values() if slide.duplicate_of_key} - found.keys()
            slides = [*(found[key] for key in keys), *slides_by_key(self._session, originals).values()]
            changes = refresh(self._session, slides, self._news)
            apply_cases(self._session, list(dict.fromkeys(change.slide for change in changes)))
            self._changed.update(change.slide.key for change in changes)
            counts.update(change.field.removeprefix(KEPT) for change in changes)
            for slide, field, old, new in changes[: _MOST_SHOWN - len(report.examples)]:
                report.examples.append(Example(slide=slide.name, field=field.removeprefix(KEPT), old=old, new=new))
            for key, slide in found.items():
                entry = self._entry_of[key]
                if entry and not all(
                    same(field, value_of(slide, field), value) for field, value in entry.stated.items()
                ):
                    report.outdated += entry.numbers
        report.changes, self._entry_of, self._news = dict(counts), {}, {}

    def _stored_by_key(self, key_field: str, keys: Sequence[str]) -> dict[tuple[str, str], list[Row[Any]]]:
        """The rows that belong to no one slide."""
        rows = defaultdict(list)
        query = _STORED.where(SheetRow.key_field == key_field, SheetRow.key.in_(keys))
        for row in self._session.execute(query.order_by(SheetRow.id)):
            if row.slide_key is None:
                rows[row.key, row.detail].append(row)
        return rows

    def _unheard(self, entry: Entry, history: Sequence[Row[Any]]) -> Json:
        """Only a value that no sheet gave before is news, so an old sheet cannot undo a correction."""
        if self._overwrite or not history:
            return entry.stated
        return {
            field: value
            for field, value in entry.stated.items()
            if not any(same(field, row.stated.get(field), value) for row in history)
        }

    def _row(self, entry: Entry, stated: Json) -> Json:
        identity = {"key_field": entry.key_field, "key": entry.key, "detail": entry.detail}
        whose = {"patient": entry.patient, "accession": entry.accession}
        return {"scope_id": self._scope_id, "loading": self._id, "stated": stated, **identity, **whose}

    def _insert(self, rows: list[Json]) -> None:
        if rows:
            self._session.connection().execute(insert(SheetRow), rows)

    def _report_near_misses(self) -> None:
        for entry in self._waiting[:_MOST_SHOWN]:
            if place := near_miss(self._session, entry.key, self._scope):
                self._report.messages.append(
                    f"{listed(entry.numbers)} names {entry.detail.removeprefix(ANCHOR)}, which is not quite "
                    f"{place.path}. If that is meant, write its name or the end of its path."
                )

    def _report_ambiguous(self, entry: Entry, meanings: Sequence[str]) -> None:
        if len(self._report.ambiguous) < _MOST_SHOWN:
            remedy = "Add its folder or extension" if entry.key_field == "slide" else "Add an issuer column"
            cause = (
                f"may mean {' or '.join(meanings[:3])}"
                if len(meanings) > 1
                else f"is not alone in naming {meanings[0]}"
            )
            self._report.messages.append(f"{listed(entry.numbers)} is ambiguous: it {cause}. {remedy}.")
        self._report.ambiguous += entry.numbers


def _scope_id(session: Session, scope: Scope) -> int:
    paths = sorted(scope.paths)
    for stored in session.scalars(select(SheetScope).where(SheetScope.confined == scope.confined)):
        if stored.paths == paths:
            return stored.id
    session.add(stored := SheetScope(paths=paths, confined=scope.confined))
    session.flush()
    return stored.id


def _marks(entry: Entry) -> Iterable[Mark]:
    if entry.patient:
        yield patient_mark(entry.patient, entry.detail if entry.key_field == "patient" else entry.stated.get("issuer"))
    if entry.accession:
        yield accession_mark(entry.accession)
    if entry.key_field == "slide":
        yield _name_mark(entry)


def _name_mark(entry: Entry) -> Mark:
    return name_mark(entry.detail.removeprefix(ANCHOR))


def _latest(statements: Iterable[Json]) -> Json:
    return {field: value for stated in statements for field, value in stated.items()}
