"""`delete` and `deletions`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from parfocal.cli.auditing import audit_command
from parfocal.cli.opening import open_archive
from parfocal.cli.output import AsJson, counted, print_json, print_table, printable
from parfocal.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive
    from parfocal.deletion.deleting import Deleted

commands = typer.Typer()
delete = typer.Typer(name="delete", help="Delete a slide or a patient, never a referenced file.", no_args_is_help=True)
deletions = typer.Typer(name="deletions", help="See or lift what keeps deleted data out.", no_args_is_help=True)
commands.add_typer(delete)
commands.add_typer(deletions)

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Issuer = Annotated[str | None, typer.Option(help="Who issued the patient's identifier, if several have.")]


@delete.command()
def slide(
    slide: Annotated[str, typer.Argument(help="An id, a name or the end of a path.")],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete a slide with its features, thumbnail and uploaded file."""
    from parfocal.deletion.deleting import delete_slide
    from parfocal.metadata.listing import find_slide

    archive = open_archive()
    with archive.read() as session:
        if (found := find_slide(session, slide)) is None:
            raise NotFound("slide_not_found", f"No slide has the id or name {slide}. It may have been deleted.")
    _confirm(f"Delete {found.relative_path if found.root_id else found.name}?", yes)
    _announce(archive, delete_slide(archive, found.id), as_json)


@delete.command()
def patient(patient: str, issuer: Issuer = None, yes: Yes = False, as_json: AsJson = False) -> None:
    """Delete a patient's slides, cases and sheet rows."""
    from parfocal.deletion.deleting import delete_patient
    from parfocal.deletion.patient_records import records_of

    archive = open_archive()
    with archive.read() as session:
        slides = len(records_of(session, patient, issuer).slides)
    _confirm(f"Delete patient {patient} with {counted(slides, 'slide')}?", yes)
    _announce(archive, delete_patient(archive, patient, issuer), as_json)


@deletions.command("list")
def list_deletions(
    patient: Annotated[str | None, typer.Option(help="Only this patient's.")] = None,
    issuer: Issuer = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 100,
    as_json: AsJson = False,
) -> None:
    """List deletions, newest first. A slide's has the id that the slide had."""
    from parfocal.db.paging import Paging
    from parfocal.deletion import deleting

    with open_archive().read() as session:
        page = deleting.list_deletions(session, Paging(limit=limit), patient, issuer)
    if as_json:
        print_json(page.model_dump(mode="json"))
    else:
        rows = [(each.id, "patient" if each.of_patient else "slide", f"{each.created_at:%F %R}") for each in page.items]
        print_table(("Id", "Of a", "Deleted (UTC)"), rows)


@deletions.command()
def lift(deletion_id: str) -> None:
    """Let a deleted slide or patient be added again. Restores nothing."""
    from parfocal.archive import tombstones

    archive = open_archive()
    with archive.write() as session:
        tombstones.lift(session, deletion_id)
    audit_command(archive, [deletion_id])
    print("Lifted. The next scan, sheet or request may add it again.")


def _confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InvalidInput("not_confirmed", f"{question} This cannot be undone. Add --yes to go ahead.")
    typer.confirm(printable(f"{question} This cannot be undone."), abort=True, err=True)


def _announce(archive: "Archive", deleted: "Deleted", as_json: bool) -> None:

    audit_command(archive, [deleted.id, *deleted.slide_ids])
    if as_json:
        print_json(deleted.model_dump())
    else:
        print(f"Deleted {counted(len(deleted.slide_ids), 'slide')}. The deletion's id is {deleted.id}.")
