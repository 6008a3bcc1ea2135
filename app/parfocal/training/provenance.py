"""Which tissue and patients a classifier learned from, also once their slides were deleted and added again."""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from parfocal.archive.tombstones import TombstoneKey, by_accession, by_content, pseudonyms
from parfocal.db.batches import rows_where_in, scalars_where_in
from parfocal.db.tables import Slide, TrainedOn
from parfocal.metadata.patients import Identity, keys_to_find, slides_of_patient


def record_training(session: Session, classifier_key: int, slide_keys: Collection[int]) -> None:
    keys: set[TombstoneKey] = set()
    slides = select(Slide.fingerprint, Slide.patient, Slide.issuer, Slide.accession)
    for fingerprint, patient, issuer, accession in rows_where_in(session, slides, Slide.key, slide_keys):
        keys.update([by_content(fingerprint)] if fingerprint else [], [by_accession(accession)] if accession else [])
        keys.update(Identity(patient, issuer).keys_to_store if patient else [])
    if rows := [{"classifier_key": classifier_key, "pseudonym": each} for each in map(pseudonyms(session), keys)]:
        session.execute(insert(TrainedOn), rows)


def carry_training_over(session: Session, fingerprints: Mapping[str, str]) -> None:
    """From the old fingerprint to the new, for slides that gain a part."""
    pseudonym = pseudonyms(session)
    renamed = {pseudonym(by_content(old)): pseudonym(by_content(new)) for old, new in fingerprints.items()}
    for row in scalars_where_in(session, select(TrainedOn), TrainedOn.pseudonym, renamed):
        session.merge(TrainedOn(classifier_key=row.classifier_key, pseudonym=renamed[row.pseudonym]))


def learned_from(session: Session, classifier_key: int, slide: Slide) -> bool:
    return _knows(session, classifier_key, [by_content(slide.fingerprint or "")])


def learned_from_patient(session: Session, classifier_key: int, slide: Slide) -> bool:
    slides = slides_of_patient(session, slide)
    keys = (key for each in slides for key in (by_content(each.fingerprint or ""), *keys_to_find(each._mapping)))
    return _knows(session, classifier_key, keys)


def _knows(session: Session, classifier_key: int, keys: Iterable[TombstoneKey]) -> bool:
    known = select(TrainedOn.pseudonym).where(TrainedOn.classifier_key == classifier_key)
    return bool(rows_where_in(session, known, TrainedOn.pseudonym, set(map(pseudonyms(session), keys))))
