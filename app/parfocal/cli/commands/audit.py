"""`audit`."""

from datetime import datetime
from typing import Annotated, Literal

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.options import checked
from parfocal.cli.output import AsJson, print_json, print_table

commands = typer.Typer()


@commands.command()
def audit(
    actor: Annotated[str | None, typer.Option(help="A name or an id.")] = None,
    action: Literal["view", "search", "change", "export", "delete", "sign_in"] | None = None,
    target: Annotated[str | None, typer.Option(help="The id of a slide, job, key or deletion.")] = None,
    patient: str | None = None,
    accession: str | None = None,
    since: Annotated[datetime | None, typer.Option(help="In UTC.")] = None,
    until: Annotated[datetime | None, typer.Option(help="In UTC.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 100,
    cursor: Annotated[str | None, typer.Option(help="Go on where an earlier answer ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show who viewed, searched, changed, exported or deleted what, newest first."""
    from parfocal.operations.audit_trail import AuditQuery, list_entries

    named = {"actor": actor, "action": action, "target": target, "patient": patient, "accession": accession}
    query = checked(AuditQuery, **named, since=since, until=until, limit=limit, cursor=cursor)
    page = list_entries(open_archive(), query)
    if as_json:
        return print_json(page.model_dump(mode="json"))
    rows = [(f"{e.at:%F %T}", e.actor, e.action, e.operation, e.target, e.outcome, e.address) for e in page.items]
    print_table(("Time (UTC)", "Actor", "Action", "Operation", "Target", "Outcome", "From"), rows)
    if page.next_cursor:
        print(f"For earlier entries, add --cursor {page.next_cursor}.")
    return None
