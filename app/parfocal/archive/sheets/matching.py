"""Pairs stored rows with the slides that arrive after them, and forgets the rows of those deleted."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import ColumnElement, delete, or_, select, update
from sqlalchemy.orm import Session

from parfocal.archive.sheets.names import Match, Place, Scope, keys_of, match
from parfocal.archive.sheets.stored import refresh
from parfocal.archive.slides import slides_by_key
from parfocal.archive.tombstones import Gone, Mark, accession_mark, patient_mark
from parfocal.db.batches import batched
from parfocal.db.tables.sheets import SheetRow, SheetScope
from parfocal.db.tables.slides import Root, Slide

_MOST_DIGITS = 16


def apply_stored_rows(session: Session, slides: Sequence[Slide]) -> list[Slide]:
    """Returns the slides, and any namesakes that have lost a row now that it may mean either."""
    if not slides or session.scalar(select(SheetRow.id).limit(1)) is None:
        return list(slides)
    keys = {slide.key for slide in slides}
    others = (
        _bind(session, places_of(session, Slide.key.in_(keys))) | {slide.duplicate_of_key for slide in slides}
    ) - keys
    affected = [*slides, *slides_by_key(session, [key for key in others if key is not None]).values()]
    for batch in batched(affected):
        refresh(session, batch, {})
    return affected


def places_of(session: Session, which: ColumnElement[bool]) -> list[Place]:
    columns = Slide.key, Slide.name, Root.path, Slide.relative_path, Slide.duplicate_of_key.is_not(None)
    return [Place(*row) for row in session.execute(select(*columns).outerjoin(Root).where(which).order_by(Slide.key))]


def near_miss(session: Session, key: str, scope: Scope) -> Place | None:
    """A slide without a row that an unmatched one may have meant, but for its folders, extension or leading zeros."""
    stem = key.rpartition("/")[2]
    stems = {stem, f"{stem} "}
    if stem.isdigit():
        stems |= {stem.lstrip("0").zfill(digits) for digits in range(_MOST_DIGITS)}
    has_row = select(SheetRow.id).where(SheetRow.slide_key == Slide.key).exists()
    return next(filter(scope.holds, places_of(session, Slide.stem.in_(stems) & ~has_row)), None)


def described_elsewhere(session: Session, slide_keys: Collection[int], scope_id: int | None) -> set[int | None]:
    """Those slides that have a row from a sheet about other folders, and so take none from outside its scope."""
    rows = select(SheetRow.slide_key).where(SheetRow.scope_id != scope_id)
    return {key for batch in batched(slide_keys) for key in session.scalars(rows.where(SheetRow.slide_key.in_(batch)))}


def settle_rows(session: Session, slide_keys: Collection[int]) -> None:
    """Before slides move, as their rows then no longer name them."""
    session.execute(update(SheetRow).where(SheetRow.slide_key.in_(slide_keys)).values(settled=True))


def hand_over_rows(session: Session, copy: Slide) -> None:
    """Before a copy's record goes, as its rows may be all that describes the original."""
    if session.scalar(select(SheetRow.id).where(SheetRow.slide_key == copy.duplicate_of_key).limit(1)) is None:
        theirs = update(SheetRow).where(SheetRow.slide_key == copy.key)
        session.execute(theirs.values(slide_key=copy.duplicate_of_key, settled=True))


def _bind(session: Session, arrivals: list[Place]) -> set[int | None]:
    """Returns the keys of the slides that lost a row."""
    keys = {key for place in arrivals for key in keys_of(place.path)}
    named = select(SheetRow).where(SheetRow.key_field == "slide")
    rows = [row for batch in batched(keys) for row in session.scalars(named.where(SheetRow.key.in_(batch)))]
    by_sheet: dict[str | None, list[SheetRow]] = defaultdict(list)
    for row in rows:
        by_sheet[row.loading].append(row)

    losers: set[int | None] = set()
    for sheet in by_sheet.values():
        stored = session.get_one(SheetScope, sheet[0].scope_id)
        scope = Scope(frozenset(stored.paths), stored.confined)
        if all(row.settled for row in sheet) or (scope.confined and not any(map(scope.holds, arrivals))):
            continue
        # A row that any earlier slide fits has that slide, so no other needs looking at.
        holders = {row.slide_key for row in sheet if row.slide_key} - {place.slide_key for place in arrivals}
        places = arrivals + [place for batch in batched(holders) for place in places_of(session, Slide.key.in_(batch))]
        for row, found in zip(sheet, match([(row.key, row.detail) for row in sheet], places, scope), strict=True):
            if not row.settled and found.places:
                losers |= _rebind(session, row, found)
    session.flush()
    for scope_id in {row.scope_id for row in rows if row.outside}:
        guests = [row for row in rows if row.outside and row.scope_id == scope_id and row in session]
        taken = described_elsewhere(session, [row.slide_key for row in guests if row.slide_key], scope_id)
        losers |= taken
        for row in guests:
            if row.slide_key in taken:
                row.slide_key, row.outside = None, False
    session.flush()
    return losers


def _rebind(session: Session, row: SheetRow, found: Match) -> set[int | None]:
    holder = row.slide_key
    if found.ambiguous:
        session.delete(row)  # Kept, it would fall to whichever namesake is left when the other is deleted.
    else:
        row.slide_key, row.outside = found.places[0].slide_key, found.outside
    return {holder} if found.ambiguous or holder != row.slide_key else set()


def awaited_mark(key: str) -> Mark:
    """Buried for a deleted patient's slide that a sheet named and that had not arrived."""
    return "awaited", key


def forget_rows(session: Session, gone: Gone) -> Iterable[Mark]:
    """A slide's own rows go with it. These are the rest of a patient's."""
    if gone.patient is None:
        return []
    of_case = SheetRow.accession.in_(gone.accessions) & SheetRow.patient.is_(None)
    theirs = [
        row
        for row in session.scalars(select(SheetRow).where(or_(SheetRow.patient == gone.patient, of_case)))
        if gone.issuer is None or _issuer(row) in (gone.issuer, None)
    ]
    for batch in batched(row.id for row in theirs):
        session.execute(delete(SheetRow).where(SheetRow.id.in_(batch)))
    marks = [accession_mark(row.accession) for row in theirs if row.key_field == "accession" and row.accession]
    marks += [awaited_mark(row.key) for row in theirs if row.key_field == "slide" and row.slide_key is None]
    return marks + [patient_mark(gone.patient, gone.issuer)] * bool(theirs)


def _issuer(row: SheetRow) -> str | None:
    return (row.detail or None) if row.key_field == "patient" else row.stated.get("issuer")
