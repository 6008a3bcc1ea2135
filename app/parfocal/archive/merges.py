"""Patient identifiers that the hospital has merged into others."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.db.tables.hospital import PatientMerge

Identity = tuple[str, str | None]
"""A patient identifier and its issuer."""


def merges_from(session: Session, identity: Identity) -> list[PatientMerge]:
    """The merges that lead from this identity to the one in use. They never form a loop."""
    chain = []
    while merge := session.get(PatientMerge, (identity[0], identity[1] or "")):
        chain.append(merge)
        identity = merge.into_patient, merge.into_issuer
    return chain


def survivor(session: Session, identity: Identity) -> Identity:
    chain = merges_from(session, identity)
    return (chain[-1].into_patient, chain[-1].into_issuer) if chain else identity


def survivors(session: Session, patients: Collection[str]) -> dict[Identity, Identity]:
    """For those of these identifiers that were merged away, under any issuer."""
    merged = session.execute(
        select(PatientMerge.patient, PatientMerge.issuer).where(PatientMerge.patient.in_(patients))
    )
    return {(patient, issuer or None): survivor(session, (patient, issuer)) for patient, issuer in merged.all()}


def merges_into(session: Session, patient: str, issuer: str | None) -> list[PatientMerge]:
    """All merges that end at this patient. No issuer stands for any."""
    ending = session.scalars(select(PatientMerge).where(PatientMerge.into_patient == patient))
    found = [merge for merge in ending if issuer in (None, merge.into_issuer)]
    for merge in found:  # The list grows as earlier merges are found.
        earlier = select(PatientMerge).filter_by(into_patient=merge.patient, into_issuer=merge.issuer or None)
        found += [each for each in session.scalars(earlier) if each not in found]
    return found
