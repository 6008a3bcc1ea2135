"""Taking in the laboratory system's messages about cases, which may come twice, late or out of order."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.archive.slides import SlideView
from parfocal.archive.tombstones import admit, pseudonyms
from parfocal.db.base import now
from parfocal.db.tables import Case, ResultStatus, Slide
from parfocal.errors import Conflict, NotFound
from parfocal.hospital.lis.messages import CaseMessage
from parfocal.metadata.claims import Claims
from parfocal.metadata.fields import same
from parfocal.metadata.merges import survivor
from parfocal.metadata.patients import Identity, keys_to_find
from parfocal.metadata.precedence import describe
from parfocal.metadata.refreshing import keys_where_in, refresh_metadata

_RANKS = {None: 0, "preliminary": 1, "final": 2, "corrected": 3, "cancelled": 4}
"""HL7 times are often whole minutes. Within one, a result only moves forward."""

Values = dict[str, str | None]


class CaseView(BaseModel):
    accession: str
    patient: str | None = None
    issuer: str | None = None
    site: str | None = None
    institution: str | None = None
    diagnosis: str | None = None
    status: ResultStatus | None = None
    updated_at: datetime | None = Field(None, description="Null while only slides are known, and no message.")
    slides: list[SlideView]
    mismatched_slides: list[SlideView] = Field(
        description="They carry this accession but name another patient, so the case gives them nothing."
    )


class CaseReceipt(CaseView):
    outdated: list[str] = Field(description="The message's fields that were passed over, as newer values are stored.")


def show_case(session: Session, accession: str) -> CaseView:
    case, slides = session.get(Case, accession), _slides_of(session, accession)
    if case is None and not slides:
        raise NotFound("case_not_found", "No case or slide has this accession number. It may not have arrived yet.")
    claims = Claims.about(session, [slide.key for slide in slides], [slide.fingerprint for slide in slides])
    mismatched = [slide for slide in slides if case and not describe(claims, slide.key, slide.fingerprint).case]
    known = {name: getattr(case, name) for name in CaseView.model_fields if hasattr(case, name)}
    return CaseView(
        **{**known, "accession": accession},
        slides=[SlideView.of(slide) for slide in slides if slide not in mismatched],
        mismatched_slides=[SlideView.of(slide) for slide in mismatched],
    )


def record_case(session: Session, accession: str, message: CaseMessage) -> CaseReceipt:
    """Each field keeps its newest value, so a late order still supplies what the result before it left out."""
    admit(session, keys_to_find({**dict(message), "accession": accession}))
    if (case := session.get(Case, accession)) is None:
        case = Case(accession=accession, updated_at=message.updated_at, stamps={}, former_patients=[])
        session.add(case)
    _refuse_second_specimen(case, message)
    result_before = _result_of(case)
    case.updated_at = max(case.updated_at, message.updated_at)
    content = message.model_dump_json(exclude_unset=True, exclude={"updated_at"})
    digest, outdated = pseudonyms(session)(("message", content))[:16], []
    with session.no_autoflush:  # Each look-up would write the case again.
        for field in sorted(message.model_fields_set - {"updated_at", "issuer"}):
            values: Values = {field: getattr(message, field)}
            if field == "patient":
                values = patient_values(
                    session, case, Identity(message.patient, message.issuer) if message.patient else None
                )
            if _is_newest(case, field, message, digest):
                for name, value in values.items():
                    setattr(case, name, value)
            elif any(getattr(case, name) != value for name, value in values.items()):
                outdated.append(field)
    is_replaced = result_before is not None and not same("diagnosis", result_before, _result_of(case))
    if is_replaced or (case.status == "corrected" and (case.revised_at is None or result_before is None)):
        case.revised_at = now()
    refresh_metadata(session, keys_where_in(session, "accession", [accession]))
    return CaseReceipt(**dict(show_case(session, accession)), outdated=outdated)


def _result_of(case: Case) -> str | None:
    return case.diagnosis if case.status in ("final", "corrected") else None


def _refuse_second_specimen(case: Case, message: CaseMessage) -> None:
    """A case holds one result. Two of one time are about two specimens, unless the later corrects the earlier."""
    order = [message.updated_at.timestamp(), _RANKS[message.status]]
    if not (message.diagnosis and case.diagnosis) or case.stamps["diagnosis"]["order"] != order:
        return
    is_elsewhere = message.site and case.site and not same("site", message.site, case.site)
    if not same("diagnosis", message.diagnosis, case.diagnosis) and (is_elsewhere or message.status == "final"):
        raise Conflict(
            "conflicting_results",
            "This case has another result with the same time, and nothing was changed. Send a correction with a later "
            "time, or give each specimen's diagnosis to its own slides.",
        )


def patient_values(session: Session, case: Case, identity: Identity | None) -> Values:
    """The identifier in use for this patient. The case remembers both, as scans may name either.

    It keeps pseudonyms, because a patient whom it named by mistake may be deleted while the case stays.
    """
    if identity is None:
        return {"patient": None, "issuer": None}
    in_use = survivor(session, identity)
    for known in (identity, in_use):
        if (former := [pseudonyms(session)(known.without_issuer), known.issuer]) not in case.former_patients:
            case.former_patients = [*case.former_patients, former]
    return in_use._asdict()


def _is_newest(case: Case, field: str, message: CaseMessage, digest: str) -> bool:
    """Stamps the field if so. Of messages with one time the later to arrive wins, unless it is a resend."""
    order = [message.updated_at.timestamp(), _RANKS[message.status]]
    stamp = case.stamps.get(field, {"order": [], "seen": []})
    seen = stamp["seen"] if order == stamp["order"] else []
    if order < stamp["order"] or digest in seen:
        return False
    case.stamps = {**case.stamps, field: {"order": order, "seen": [*seen, digest]}}
    return True


def _slides_of(session: Session, accession: str) -> list[Slide]:
    return list(session.scalars(select(Slide).filter_by(accession=accession).order_by(Slide.name, Slide.key)))
