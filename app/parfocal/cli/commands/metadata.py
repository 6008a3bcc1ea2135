"""`metadata`."""

from pathlib import Path
from typing import Annotated

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.options import Columns, Keep, LabelsFile, SkipBadRows, Worksheet
from parfocal.cli.output import AsJson, print_json, printable

commands = typer.Typer()


@commands.command()
def metadata(
    sheet: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A CSV, TSV, Excel or ODS file.")],
    columns: Columns = None,
    keep: Keep = None,
    labels: LabelsFile = None,
    worksheet: Worksheet = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the columns and the changes; store nothing.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Apply even values that were corrected since.")
    ] = False,
    skip_bad_rows: SkipBadRows = False,
    as_json: AsJson = False,
) -> None:
    """Load a sheet of patients, diagnoses and other metadata.

    Rows name a slide, an accession or a patient, and may come before their slides. Blank cells erase nothing.
    """
    from parfocal.cli.sheets import described
    from parfocal.cli.waiting import wait_for_rescaled
    from parfocal.metadata.sheets.loading import load_sheet
    from parfocal.metadata.sheets.reading import Options, read_sheet

    archive = open_archive()
    read = read_sheet(sheet, Options(columns or (), keep or (), labels, worksheet), archive.settings)
    if not (skip_bad_rows or dry_run):
        read.refuse_faults()
    with wait_for_rescaled(archive):
        report = load_sheet(archive, read, dry_run=dry_run, overwrite=overwrite)
        if as_json:
            print_json(report.model_dump())
        else:
            print(printable(described(report)), flush=True)
    raise typer.Exit(1 if read.faults and not skip_bad_rows else 0)
