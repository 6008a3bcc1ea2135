"""The tables, one module a feature. Importing the package registers them all."""

from parfocal.db.tables import (
    access,
    audit,
    evaluations,
    features,
    hospital,
    jobs,
    marks,
    slides,
    state,
    statements,
    training,
)

__all__ = [
    "access",
    "audit",
    "evaluations",
    "features",
    "hospital",
    "jobs",
    "marks",
    "slides",
    "state",
    "statements",
    "training",
]
