"""`verify` and `doctor`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from parfocal.cli.opening import open_existing_archive
from parfocal.cli.output import AsJson, counted, print_json, printable, say

if TYPE_CHECKING:
    from parfocal.operations.findings import Finding

commands = typer.Typer()


@commands.command()
def verify(
    deep: Annotated[bool, typer.Option("--deep", help="Also read every file and bag to compare contents.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Queue slides with damaged features for indexing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare the database, the search index and the slide files. Exits with 1 on a fault."""
    from parfocal.cli.waiting import progress_bar
    from parfocal.operations.verify import Verification

    verification = Verification(open_existing_archive(), deep=deep)
    with progress_bar("Verifying") as show:
        findings = verification.run(lambda share: show(completed=share))
    if repair:
        say(f"Queued {counted(verification.repair(), 'slide')}, which `parfocal serve` or a worker will index.")
    _report(findings, as_json, verification.places(findings))


@commands.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the installation, and say how to fix what is wrong. Exits with 1 on a fault."""
    from parfocal.operations.doctor import examine

    _report(examine(), as_json)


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
