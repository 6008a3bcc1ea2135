"""Reading all that statements, cases and merges claim about some slides, in a few queries."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import select
from sqlalchemy.orm import InstrumentedAttribute, Session

from parfocal.archive.tombstones import TombstoneKey, pseudonyms
from parfocal.db.base import Json
from parfocal.db.batches import grouped, rows_where_in, scalars_where_in
from parfocal.db.tables import Case, KeyField, Slide, Statement, StatementSource
from parfocal.metadata.merges import survivors
from parfocal.metadata.patients import Identity, issuers_may_match

ClaimSource = StatementSource | Literal["case"]


class Claim(NamedTuple):
    """A statement's columns, or the like for a case."""

    source: ClaimSource
    at: datetime | None
    stated: Json
    key_field: KeyField = "accession"
    id: int = 0
    key: str = ""
    detail: str = ""
    slide_key: int | None = None
    content: str | None = None
    scope_id: int | None = None
    settled: bool = True

    @property
    def names_someone(self) -> bool:
        return bool(self.stated.get("patient") or self.stated.get("accession"))


_CLAIMS = select(*(getattr(Statement, name) for name in Claim._fields))


def read_claims(session: Session, column: InstrumentedAttribute[Any], values: Iterable[Any]) -> list[Claim]:
    """Oldest first."""
    return sorted(map(Claim._make, rows_where_in(session, _CLAIMS, column, values)), key=lambda claim: claim.id)


def issuers_of(session: Session, patients: Collection[str | None]) -> dict[str, set[str]]:
    """Those that slides give with each of these identifiers."""
    issuers = defaultdict(set)
    named = select(Slide.patient, Slide.issuer).where(Slide.issuer.is_not(None)).distinct()
    for patient, issuer in rows_where_in(session, named, Slide.patient, patients):
        issuers[patient].add(issuer)
    return issuers


@dataclass(frozen=True)
class Claims:
    by_slide: dict[int, list[Claim]]
    by_content: dict[str | None, list[Claim]]
    by_accession: dict[str | None, list[Claim]]
    by_patient: dict[str, list[Claim]]
    cases: dict[str, Case]
    survivors: dict[Identity, Identity]
    issuers: dict[str, set[str]]
    pseudonym: Callable[[TombstoneKey], str]

    @classmethod
    def about(cls, session: Session, slide_keys: Collection[int], contents: Collection[str | None]) -> Self:
        own = read_claims(session, Statement.slide_key, slide_keys)
        of_content = read_claims(session, Statement.content, contents)
        accessions = {claim.stated.get("accession") for claim in (*own, *of_content)}
        cases = {case.accession: case for case in scalars_where_in(session, select(Case), Case.accession, accessions)}
        of_accession = [
            each for each in read_claims(session, Statement.key, accessions) if each.key_field == "accession"
        ]
        patients = {claim.stated.get("patient") for claim in (*own, *of_content, *of_accession)}
        patients.update(case.patient for case in cases.values())
        merged = survivors(session, patients)
        patients.update(identity.patient for identity in merged.values())
        of_patient = [each for each in read_claims(session, Statement.key, patients) if each.key_field == "patient"]
        return cls(
            grouped(own, "slide_key"),
            grouped(of_content, "content"),
            grouped(of_accession, "key"),
            grouped(of_patient, "key"),
            cases,
            merged,
            issuers_of(session, {claim.key for claim in of_patient}),
            pseudonyms(session),
        )

    def in_use(self, identity: Identity) -> Identity:
        return self.survivors.get(identity, identity)

    def rows_of(self, identity: Identity) -> list[Claim]:
        """The patient's sheet rows. Where several issuers use the identifier, a missing issuer may mean either."""
        rows = self.by_patient.get(identity.patient, [])
        issuers = {identity.issuer, *self.issuers.get(identity.patient, ()), *(row.detail for row in rows)}
        if len(issuers - {None, ""}) > 1:
            return [row for row in rows if row.detail == identity.issuer]
        return rows

    def fits(self, case: Case, identity: Identity | None) -> bool:
        """If not, the slide or the case is mislabelled, or two laboratories use one accession number."""
        if identity is None or case.patient is None:
            return True
        return any(
            former == self.pseudonym(each.without_issuer) and issuers_may_match(issuer, each.issuer)
            for each in {identity, self.in_use(identity)}
            for former, issuer in case.former_patients
        )


def claim_of(case: Case, *fields: str) -> Claim:
    """With the time of the message that set the first field."""
    stamp = case.stamps.get(fields[0])
    at = datetime.fromtimestamp(stamp["order"][0], UTC) if stamp else case.updated_at
    return Claim("case", at, {field: getattr(case, field) for field in fields})
