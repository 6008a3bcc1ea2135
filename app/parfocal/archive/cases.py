"""What the laboratory system's cases mean for slides."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from parfocal.archive.merges import Identity, merges_into, survivors
from parfocal.archive.metadata import Source, set_metadata
from parfocal.archive.tombstones import Gone, Mark, accession_mark, patient_mark, pseudonym, series_mark
from parfocal.db.batches import batched
from parfocal.db.tables.hospital import Case, FetchedSeries, SeenSeries
from parfocal.db.tables.jobs import Job
from parfocal.db.tables.slides import Slide
from parfocal.errors import Conflict

FETCH_JOB = "fetch"

_CASE_FIELDS = ("patient", "issuer", "site", "institution", "diagnosis")

Values = dict[str, str | None]


def apply_cases(session: Session, slides: Sequence[Slide]) -> None:
    """Give slides what their cases and patient merges already know, and take back what no longer holds."""
    for batch in batched(slides):
        _apply(session, batch)


def names_another_patient(session: Session, slide: Slide, case: Case) -> bool:
    """Then the slide or the case is mislabelled, or two laboratories use one accession number."""
    if not slide.patient or not case.patient or _source(slide, "patient") == "case":
        return False
    name, _ = former_patient(session, (slide.patient, slide.issuer))
    return not any(
        name == former and (issuer == slide.issuer or None in (issuer, slide.issuer))
        for former, issuer in case.former_patients
    )


def former_patient(session: Session, identity: Identity) -> list[str | None]:
    """A pseudonym, because a patient whom a case named by mistake may be deleted while the case stays."""
    return [pseudonym(session, patient_mark(identity[0])), identity[1]]


def forget_cases(session: Session, gone: Gone) -> list[Mark]:
    """Delete what is known of these slides' series and, when a whole patient goes, their cases and merges."""
    marks = []
    for keys in batched(slide.key for slide in gone.slides):
        fetched = select(FetchedSeries.digest).where(FetchedSeries.slide_key.in_(keys))
        marks += [series_mark(digest) for digest in session.scalars(fetched)]
        session.execute(delete(SeenSeries).where(SeenSeries.digest.in_(fetched)))
    if gone.patient is not None:
        marks += _forget_patient(session, gone.patient, gone)
    return marks


def _forget_patient(session: Session, patient: str, gone: Gone) -> list[Mark]:
    for (_, issuer), (into, _) in survivors(session, [patient]).items():
        if gone.issuer in (None, issuer) and (into != patient or gone.issuer):
            raise Conflict("patient_merged", f"This patient was merged into {into}. Delete that patient instead.")
    marks = []
    for merge in merges_into(session, patient, gone.issuer):
        marks.append(patient_mark(merge.patient, merge.issuer))
        session.delete(merge)
    issuers = set(session.scalars(select(Case.issuer).where(Case.patient == patient, Case.issuer.is_not(None))))
    if gone.issuer is None and len(issuers) > 1:
        raise Conflict("ambiguous_patient", "Several issuers have cases of a patient with this id. Name the issuer.")
    theirs = Case.patient == patient
    if gone.issuer is not None:
        theirs &= Case.issuer == gone.issuer
    of_their_slides = Case.accession.in_(gone.accessions) & (Case.patient.is_(None) | (Case.patient == patient))
    accessions = session.scalars(delete(Case).where(theirs | of_their_slides).returning(Case.accession)).all()
    asked_for = Job.payload["accession"].as_string().in_([*accessions, *gone.accessions])
    session.execute(delete(Job).where(Job.kind == FETCH_JOB, asked_for))
    return marks + [accession_mark(accession) for accession in accessions]


def _apply(session: Session, slides: Sequence[Slide]) -> None:
    accessions = {slide.accession for slide in slides if slide.accession}
    cases = {case.accession: case for case in session.scalars(select(Case).where(Case.accession.in_(accessions)))}
    # A header may match its case as written, or only once its patient's merge is followed.
    matched = {slide for slide in slides if _case_of(session, slide, cases)}
    _follow_merges(session, [slide for slide in slides if slide not in matched])
    edits: dict[bool, list[tuple[Slide, Values]]] = defaultdict(list)
    for slide in slides:
        case = _case_of(session, slide, cases)
        withdrawn: Values = {field: None for field in _CASE_FIELDS if _source(slide, field) == "case"}
        if values := withdrawn | (_given_by(case, slide) if case else {}):
            edits[case is not None and case.status == "preliminary"].append((slide, values))
    for preliminary, group in edits.items():
        set_metadata(session, group, "case", inherited=True, preliminary=preliminary)
        for slide, values in group:  # A field that the case has left is free for a sheet to fill.
            left = {field for field, value in values.items() if value is None}
            slide.sources = {field: source for field, source in slide.sources.items() if field not in left}
    _follow_merges(session, [slide for slide in slides if slide in matched])


def _case_of(session: Session, slide: Slide, cases: dict[str, Case]) -> Case | None:
    case = cases.get(slide.accession or "")
    return None if case is None or names_another_patient(session, slide, case) else case


def _given_by(case: Case, slide: Slide) -> Values:
    values: Values = {}
    if case.patient and (case.patient != slide.patient or _source(slide, "patient") == "case"):
        values |= {"patient": case.patient, "issuer": case.issuer}
    elif case.issuer:
        values["issuer"] = case.issuer
    for field in ("site", "institution"):
        # What was said of this one slide is more exact: a case may hold several specimens.
        if getattr(case, field) and (getattr(slide, field) is None or _source(slide, field) != "edit"):
            values[field] = getattr(case, field)
    cleared_by_hand = slide.diagnosis is None and _source(slide, "diagnosis") == "edit"
    if case.diagnosis and case.status != "cancelled" and not cleared_by_hand:
        values["diagnosis"] = case.diagnosis
    return values


def _follow_merges(session: Session, slides: Sequence[Slide]) -> None:
    if not (patients := {slide.patient for slide in slides if slide.patient}):
        return
    merged = survivors(session, patients)
    for slide in slides:
        if into := merged.get((slide.patient or "", slide.issuer)):
            source = _source(slide, "patient") or "edit"
            set_metadata(session, [(slide, {"patient": into[0], "issuer": into[1]})], source)


def _source(slide: Slide, field: str) -> Source | None:
    return cast("Source | None", (slide.sources or {}).get(field))
