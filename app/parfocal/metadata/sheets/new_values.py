"""What a sheet's row adds to all that was said before of its slide, accession or patient."""

from collections.abc import Sequence

from parfocal.db.base import Json
from parfocal.metadata.claims import Claim
from parfocal.metadata.fields import same


def new_values_in(stated: Json, history: Sequence[Claim], content: str | None, own_scope: int | None = None) -> Json:
    """The latest sheet wins, but a value that is merely repeated undoes no edit and describes no new content.

    `own_scope` is given for a folder's own sheet. That is loaded unasked at every scan, so only its changes count.
    """
    if not history:
        return stated
    present = [claim for claim in history if claim.content in (content, None)]
    former = [claim for claim in history if claim.content not in (content, None)]
    if any(not _ever_gave(former, field, stated[field]) for field in stated.keys() & {"patient", "accession"}):
        former = []  # The row names someone else, so all of it is about the new content.

    def is_new(field: str, value: object) -> bool:
        said = [claim for claim in present if field in claim.stated]
        by_sheets = [claim for claim in said if claim.source == "sheet"]
        if _ever_gave(former, field, value):
            return False
        if said and said[-1].source != "sheet":
            return not _ever_gave(by_sheets, field, value)
        if own_scope is None:
            return not _ever_gave(by_sheets[-1:], field, value)
        return not _ever_gave([claim for claim in by_sheets if claim.scope_id == own_scope][-1:] or said, field, value)

    return {field: value for field, value in stated.items() if is_new(field, value)}


def _ever_gave(claims: Sequence[Claim], field: str, value: object) -> bool:
    return any(same(field, claim.stated.get(field), value) for claim in claims)
