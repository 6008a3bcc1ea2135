"""Which slides and magnifications a search looks at. Each function adds to the reply's warnings."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, false, func, select, union_all
from sqlalchemy.orm import Session

from parfocal.archive.descriptors import labels_of
from parfocal.archive.metadata import stored_filters
from parfocal.archive.queries.requests import SearchOptions
from parfocal.db.tables.slides import Slide
from parfocal.errors import InvalidInput
from parfocal.search.query import Scope


def scope_of(session: Session, query: Slide | None, options: SearchOptions, warnings: list[str]) -> Scope:
    """`query` is None for an image or a file that is not in the archive."""
    labels, excluded_keys = (labels_of(query), {query.key}) if query else ({}, set())
    if query and options.exclude != "slide":
        # A case's slides are one patient's even when only some of them name the patient.
        named = _naming_the_patient(session, query)
        labels["group"] = labels_of(named)["group"]
        if named.patient:
            unnamed = func.coalesce(Slide.patient, "") == ""  # Not IS NULL, for which SQLite would scan them all.
            excluded_keys.update(session.scalars(select(Slide.key).where(_in_cases_of(named), unnamed)))
    fields = {"slide": (), "patient": ("group", "accession"), "institution": ("group", "accession", "institution")}
    if options.exclude != "slide" and not labels.get("group"):
        warnings.append("patient_unknown")
    if options.exclude == "institution" and not labels.get("institution"):
        warnings.append("institution_unknown")
    return Scope(
        filters=stored_filters(session, {str(field): values for field, values in options.filters.items()}),
        excluded_keys=frozenset(excluded_keys),
        excluded_labels={field: value for field in fields[options.exclude] if (value := labels.get(field))},
        best_per_group=options.group == "patient",
    )


def slides_of_patient(session: Session, query: Slide) -> set[int]:
    """The query, and the slides that its patient or its cases tie to it."""
    named = _naming_the_patient(session, query)
    in_case = Slide.accession == query.accession if query.accession else false()
    # Joined by OR, these would make Postgres read the whole table.
    ties = [_of_patient(named), _in_cases_of(named)] if named.patient else [in_case]
    return {query.key, *session.scalars(union_all(*(select(Slide.key).where(tie) for tie in ties)))}


def _naming_the_patient(session: Session, query: Slide) -> Slide:
    """The query or, if it names no patient, a slide of its case that does."""
    if query.patient or not query.accession:
        return query
    naming = select(Slide).where(Slide.accession == query.accession, func.length(Slide.patient) > 0)
    return session.scalar(naming.order_by(Slide.key).limit(1)) or query


def _of_patient(named: Slide) -> ColumnElement[bool]:
    return (Slide.patient == named.patient) & (Slide.issuer == named.issuer)


def _in_cases_of(named: Slide) -> ColumnElement[bool]:
    return Slide.accession.in_(select(Slide.accession).where(_of_patient(named)).correlate(None))


def magnifications_of(available: Collection[int], options: SearchOptions, warnings: list[str]) -> list[int]:
    wanted = set(options.magnifications or available)
    if not (usable := sorted(wanted.intersection(available))):
        has = ", ".join(f"{magnification}x" for magnification in sorted(available))
        raise InvalidInput("magnification_missing", f"The query has patches only at {has}. Search with those.")
    if len(usable) < len(wanted):
        warnings.append("magnification_missing")
    return usable
