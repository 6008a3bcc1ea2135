"""`backup`, `restore`, `verify` and `doctor`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from parfocal.cli.commands import delete
from parfocal.cli.opening import open_archive
from parfocal.cli.output import AsJson, counted, print_json, printable, say
from parfocal.errors import NotFound

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive
    from parfocal.operations.backup import Manifest
    from parfocal.operations.findings import Finding

commands = typer.Typer()
commands.add_typer(delete.commands)


@commands.command()
def backup(
    target: Annotated[Path, typer.Argument(help="A new .zip file, or a folder to make one in.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write the database, uploads and trained models to one file, while Parfocal keeps running.

    Referenced slides are not copied. The file holds patient data and is not encrypted.
    Exits with 1 if files that belong in it are missing.
    """
    from parfocal.cli.waiting import progress_bar
    from parfocal.jobs.faults import file_errors_explained
    from parfocal.operations.backup import back_up

    archive = _existing_archive()
    with progress_bar() as bar, file_errors_explained("No backup was written"):
        task = bar.add_task("Backing up", total=None)
        path, manifest = back_up(archive, target, lambda size_bytes: bar.advance(task, size_bytes))
    if as_json:
        print_json({"path": path, **manifest.model_dump(mode="json")})
    else:
        print(printable(f"Backed up {counted(manifest.slides, 'slide')} to {path}"))
        say("It holds uploaded slides, but not the files of indexed folders. Back those up separately.")
    _exit_if_incomplete(manifest)


@commands.command()
def restore(
    backup: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file made by `parfocal backup`.")],
    as_json: AsJson = False,
) -> None:
    """Fill an empty archive from a backup, which may come from the other kind of database."""
    from parfocal.archive.handle import Archive
    from parfocal.cli.auditing import audit_command
    from parfocal.cli.waiting import progress_bar
    from parfocal.jobs.faults import file_errors_explained
    from parfocal.operations import restore as restoring

    with progress_bar() as bar, file_errors_explained("Nothing was restored"):
        restoring.read_manifest(backup)
        archive, task = Archive(), bar.add_task("Restoring", total=backup.stat().st_size)
        manifest = restoring.restore(archive, backup, lambda size_bytes: bar.advance(task, size_bytes))
    audit_command(archive)  # Only now, as the restored trail replaces the one that was there.
    if as_json:
        print_json(manifest.model_dump(mode="json"))
    else:
        print(f"Restored {counted(manifest.slides, 'slide')} as of {manifest.created_at:%Y-%m-%d %H:%M} UTC.")
    _exit_if_incomplete(manifest)


@commands.command()
def verify(
    deep: Annotated[bool, typer.Option("--deep", help="Also read every file and bag to compare contents.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Queue slides with damaged features for indexing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare the database, the search index and the slide files. Exits with 1 on a fault."""
    from parfocal.cli.waiting import progress_bar
    from parfocal.operations.verify import Verification

    verification = Verification(_existing_archive(), deep=deep)
    with progress_bar() as bar:
        task = bar.add_task("Verifying", total=1)
        findings = verification.run(lambda share: bar.update(task, completed=share))
    if repair:
        say(f"Queued {counted(verification.repair(), 'slide')}, which `parfocal serve` or a worker will index.")
    _report(findings, as_json, verification.places(findings))


@commands.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the installation, and say how to fix what is wrong. Exits with 1 on a fault."""
    from parfocal.operations.doctor import examine

    _report(examine(), as_json)


def _exit_if_incomplete(manifest: "Manifest") -> None:
    missing = {"uploaded slide": manifest.uploads_missing, "trained model": manifest.models_missing}
    if lacking := " and ".join(counted(count, noun) for noun, count in missing.items() if count):
        say(
            f"The backup is incomplete: the files of {lacking} were not in PARFOCAL_HOME when it was made. "
            "`parfocal verify` and `parfocal doctor` name them."
        )
        raise typer.Exit(1)


def _existing_archive() -> "Archive":
    """A scheduled job that lacks PARFOCAL_HOME would otherwise make an empty archive, and report success on that."""
    from parfocal.settings import Settings, from_environment

    settings = from_environment(Settings)
    if settings.database_url is None and not (settings.home / "parfocal.db").exists():
        raise NotFound("no_archive", f"There is no archive in {settings.home}. Set PARFOCAL_HOME to its data folder.")
    return open_archive()


def _report(found: Iterable["Finding"], as_json: bool, places: Mapping[str, str] | None = None) -> None:
    findings, places = list(found), places or {}
    sound = all(finding.level != "fault" for finding in findings)
    if as_json:
        print_json({"ok": sound, "findings": [finding.model_dump() for finding in findings]})
    else:
        for finding in findings:
            examples = (f"{each}  {places.get(each, '')}".rstrip() for each in finding.examples)
            details = [*examples, *([f"Fix: {finding.fix}"] if finding.fix else [])]
            print(printable(f"\n{'':9}".join([f"{finding.level:9}{finding.message}", *details])))
    raise typer.Exit(0 if sound else 1)
