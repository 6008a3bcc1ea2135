"""`import-features`."""

from pathlib import Path
from typing import Annotated

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.options import Columns, Keep, LabelsFile, SheetFile, SkipBadRows, Worksheet
from parfocal.cli.output import AsJson, say
from parfocal_models.choices import MAGNIFICATIONS

commands = typer.Typer()


@commands.command("import-features")
def import_features(
    folder: Annotated[Path, typer.Argument(exists=True, help="One .npy, .h5 or .pt file for each slide.")],
    encoder: Annotated[str, typer.Option(help="The name of the model that computed them.")],
    magnification: Annotated[int, typer.Option(help="5, 10 or 20.")] = 20,
    metadata: SheetFile = None,
    columns: Columns = None,
    keep: Keep = None,
    labels: LabelsFile = None,
    worksheet: Worksheet = None,
    skip_bad_rows: SkipBadRows = False,
    as_json: AsJson = False,
) -> None:
    """Import features computed by CLAM, TRIDENT or your own code.

    Repeat it with another magnification to add to the same slides. Exits with 1 if any file is refused.
    """
    if magnification not in MAGNIFICATIONS:
        raise typer.BadParameter("choose 5, 10 or 20", param_hint="--magnification")

    from parfocal.cli.batch_report import finish_batch
    from parfocal.cli.sheets import announce
    from parfocal.cli.waiting import progress_bar, wait_for_refits
    from parfocal.index.refits import awaits_study
    from parfocal.ingest.features import importing
    from parfocal.jobs.launch import embedded_workers
    from parfocal.metadata.sheets.folders import Sheets
    from parfocal.metadata.sheets.reading import Options

    archive = open_archive()
    options = Options(columns or (), keep or (), labels, worksheet)
    sheets = Sheets(archive, [folder], metadata, options, skip_bad_rows=skip_bad_rows)
    found = importing.find_feature_files(folder.resolve())
    with progress_bar("Importing", len(found.files)) as show:
        imported = importing.import_features(archive, found, encoder, magnification, lambda n: show(advance=n))
    announce(sheets, sheets.load())
    with embedded_workers(archive.settings):
        wait_for_refits(archive)
    with archive.read() as session:
        if awaits_study(session):
            say("To let search learn from the diagnoses, run `parfocal refit`. A running server does so by itself.")
    skipped = [each for each in found.skipped + imported.skipped if each.path not in sheets.by_path]
    finish_batch(archive, imported.slide_keys, skipped, as_json, imported.refused)
