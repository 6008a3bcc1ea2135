"""The job that has the active classifiers look at the slides that they have not seen."""

from functools import cache

from sqlalchemy import select, update

from parfocal.archive.bags import load_bags
from parfocal.archive.handle import Archive
from parfocal.db.base import Json
from parfocal.db.database import state_of
from parfocal.db.tables import ClassifierRow, PredictionRow
from parfocal.jobs import kinds
from parfocal.jobs.leases import Lease
from parfocal.jobs.queue import Priority, enqueue
from parfocal.training.predictions import IN_USE
from parfocal_models.classifiers.bags import SlideTiles
from parfocal_models.classifiers.classifier import Classifier

_PER_TRANSACTION = 50
_PER_JOB = 5000
"""The rest is left to another job, so that a slide that someone waits for need not wait for a whole archive."""


def predict(archive: Archive, lease: Lease) -> None:
    @cache
    def classifier(key: int) -> Classifier | None:
        with archive.read() as session:
            weights = session.scalar(select(ClassifierRow.weights).where(ClassifierRow.key == key))
        return Classifier.from_safetensors(weights) if weights else None

    newest = select(PredictionRow).join(ClassifierRow).where(PredictionRow.pending, IN_USE)
    with archive.read() as session:
        pending = session.scalars(newest.order_by(PredictionRow.key.desc()).limit(_PER_JOB)).all()
    for start in range(0, len(pending), _PER_TRANSACTION):
        rows = pending[start : start + _PER_TRANSACTION]
        with archive.read() as session:
            recipe_key = state_of(session).recipe_key or ""
            bags = load_bags(session, recipe_key, {row.slide_key for row in rows})
        columns = {
            row.key: _columns(classifier(row.classifier_key), bags.get(row.slide_key, {}), recipe_key) for row in rows
        }
        with lease.write() as session:
            for key, values in columns.items():
                session.execute(update(PredictionRow).where(PredictionRow.key == key).values(pending=False, **values))
        lease.report(start / len(pending))
    with lease.write() as session:
        if len(pending) == _PER_JOB:
            enqueue(session, kinds.PREDICT, priority=Priority.BACKLOG, subject=kinds.PREDICT)
        lease.succeed(session, {"predictions": len(pending)})


def _columns(classifier: Classifier | None, slide: SlideTiles, recipe_key: str) -> Json:
    if classifier is None or not classifier.can_read(slide):
        return {}
    probabilities, evidence = classifier.predict(slide, recipe_key)
    return {"probabilities": probabilities, "evidence": evidence.model_dump(mode="json")}
