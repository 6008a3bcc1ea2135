"""Which value of a field wins. Nothing here reads or writes, so the order in which things arrived cannot matter.

1. What was said of a slide's content goes with that content, whichever file holds it. The latest statement wins.
2. What was said of an identical file fills the gaps, unless it is of another patient.
3. What was said of a slide's former content is shown, unconfirmed, until someone is named for the present one.
4. A case's patient wins, and so do its site and institution, unless those came with the slide or by an edit.
5. Gaps are filled from the case, then from the accession's sheet rows, then from the patient's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from parfocal.db.batches import grouped
from parfocal.db.tables import Case
from parfocal.metadata.claims import Claim, Claims, claim_of
from parfocal.metadata.fields import same
from parfocal.metadata.patients import Identity

Chosen = dict[str, Claim]
"""By field, the claim whose value wins."""


@dataclass
class Description:
    chosen: Chosen
    case: Case | None = None
    """None also if the case is another patient's."""
    former: list[Claim] = field(default_factory=list)
    """The statements about the slide's former content, if any is still shown."""
    rivals: Chosen = field(default_factory=dict)
    """By field, a claim that contradicts the chosen one until a person settles it."""
    disputing_slides: set[int | None] = field(default_factory=set)
    """The identical files that rivals were said of."""

    def value(self, name: str) -> Any:
        return _value(self.chosen, name)

    @property
    def identity(self) -> Identity | None:
        return _identity(self.chosen)


def describe(claims: Claims, slide_key: int, content: str | None) -> Description:
    statements = claims.by_slide.get(slide_key, [])
    # Until its file has been read, a slide's statements have no content and neither has the slide.
    own = _latest(each for each in statements if each.content == content)
    of_copies = grouped(
        (each for each in claims.by_content.get(content, ()) if each.slide_key != slide_key), "slide_key"
    )
    stated, rivals, disputing = own, Chosen(), set()
    for copy_key, group in of_copies.items():
        theirs = _latest(group)
        disputed = _disputed(claims, stated, theirs)
        if unsettled := {name: claim for name, claim in disputed.items() if not _is_settled(own.get(name), group)}:
            rivals |= unsettled
            disputing.add(copy_key)
        if "patient" not in disputed:
            stated = theirs | stated

    former = [] if _value(stated, "patient") or _value(stated, "accession") else _former(statements, content)
    if shown := _latest(former).keys() - stated.keys():
        stated = _latest(former) | stated
    description = _with_inherited(claims, stated)
    return Description(
        description.chosen, description.case, former if shown else [], _overtaken(description) | rivals, disputing
    )


def _latest(statements: Iterable[Claim]) -> Chosen:
    """A header was written at scanning, whenever it arrives."""
    chosen: Chosen = {}
    for statement in statements:
        named = dict.fromkeys(statement.stated, statement)
        chosen = named | chosen if statement.source == "header" else chosen | named
    return chosen


def _former(statements: Sequence[Claim], content: str | None) -> list[Claim]:
    """Of a file that was replaced several times, those from the last content that had someone named for it."""
    former = [each for each in statements if each.content not in (content, None)]
    last = next((each for each in reversed(former) if each.names_someone), None)
    return [each for each in former if last is None or each.content == last.content or each.id > last.id]


def _disputed(claims: Claims, mine: Chosen, theirs: Chosen) -> Chosen:
    disputed, one, other = Chosen(), _with_inherited(claims, mine), _with_inherited(claims, theirs)
    if one.identity and other.identity and not one.identity.may_be(other.identity):
        disputed["patient"] = other.chosen["patient"]
    # Within one case, a slide's own diagnosis may differ from the one that it would inherit.
    if len({one.value("accession"), other.value("accession")} - {None}) > 1:
        mine, theirs = one.chosen, other.chosen
    diagnoses = _value(mine, "diagnosis"), _value(theirs, "diagnosis")
    if all(diagnoses) and not same("diagnosis", *diagnoses):
        disputed["diagnosis"] = theirs["diagnosis"]
    return disputed


def _is_settled(own: Claim | None, rivals: Sequence[Claim]) -> bool:
    return own is not None and own.source == "edit" and own.id > rivals[-1].id


def _overtaken(description: Description) -> Chosen:
    """A slide may differ from its case, as a margin does. But when the result is revised, someone has to look."""
    case, claim = description.case, description.chosen.get("diagnosis")
    if case is None or case.revised_at is None or claim is None or not claim.stated["diagnosis"]:
        return {}
    result = None if case.status == "cancelled" else case.diagnosis
    is_settled = claim.source == "edit" and claim.at is not None and claim.at > case.revised_at
    if is_settled or same("diagnosis", claim.stated["diagnosis"], result):
        return {}
    return {"diagnosis": claim_of(case, "diagnosis")._replace(stated={"diagnosis": result})}


def _with_inherited(claims: Claims, stated: Chosen) -> Description:
    chosen, accession = dict(stated), _value(stated, "accession")
    case = claims.cases.get(accession)
    if case is not None and claims.fits(case, _identity(stated)):
        chosen |= _from_case(case, stated)
    else:
        case = None
    if rows := claims.by_accession.get(accession):
        theirs = _latest(rows)
        one, other = _identity(chosen), _identity(theirs)
        # Laboratories use accession numbers again.
        if not (one and other) or claims.in_use(one).may_be(claims.in_use(other)):
            chosen = theirs | chosen
    if identity := _identity(chosen):
        if (in_use := claims.in_use(identity)) != identity:
            chosen |= dict.fromkeys(Identity._fields, chosen["patient"]._replace(stated=in_use._asdict()))
        chosen = _latest(claims.rows_of(identity) + claims.rows_of(in_use)) | chosen
    return Description(chosen, case)


def _from_case(case: Case, stated: Chosen) -> Chosen:
    given: Chosen = {}
    if case.patient:
        # A scan's header may know the issuer where the laboratory system sends none.
        fields = Identity._fields if case.issuer or case.patient != _value(stated, "patient") else ("patient",)
        given |= dict.fromkeys(fields, claim_of(case, *fields))
    for name in ("site", "institution"):
        # What was said of this one slide is more exact: a case may hold several specimens.
        if getattr(case, name) and not (_value(stated, name) and stated[name].source in ("edit", "upload")):
            given[name] = claim_of(case, name)
    if case.diagnosis and case.status != "cancelled" and "diagnosis" not in stated:
        given["diagnosis"] = claim_of(case, "diagnosis")
    return given


def _identity(chosen: Chosen) -> Identity | None:
    return Identity(patient, _value(chosen, "issuer")) if (patient := _value(chosen, "patient")) else None


def _value(chosen: Chosen, name: str) -> Any:
    return claim.stated[name] if (claim := chosen.get(name)) else None
