"""`index` and `refit`."""

from pathlib import Path
from typing import Annotated

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.output import AsJson, print_json

commands = typer.Typer()

Sheet = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A CSV, TSV or Excel sheet to apply.")]
FallbackMpp = Annotated[
    float | None, typer.Option(min=0.01, max=100, help="Micrometres per pixel, for files that state no usable scale.")
]


@commands.command()
def index(
    paths: Annotated[list[Path], typer.Argument(exists=True, metavar="PATH...", help="Slides, or folders of them.")],
    metadata: Sheet = None,
    mpp: FallbackMpp = None,
    as_json: AsJson = False,
) -> None:
    """Index slides and wait for them.

    The files are only read. Exits with 1 if any slide is not ready, after finishing the rest.
    """
    from parfocal.archive.recipes import check_configured_recipe
    from parfocal.archive.scanning import scan
    from parfocal.cli.outcome import finish_batch
    from parfocal.cli.sheets import apply_sheets
    from parfocal.cli.waiting import wait_for_refits, wait_for_slides
    from parfocal.jobs.launch import embedded_workers

    archive = open_archive()
    check_configured_recipe(archive)
    with embedded_workers(archive.settings):
        scans = [scan(archive, path, mpp) for path in paths]
        apply_sheets(archive, paths, metadata)
        slide_keys = [key for each in scans for key in each.slide_keys]
        wait_for_slides(archive, slide_keys)
        wait_for_refits(archive)
    finish_batch(archive, slide_keys, [skipped for each in scans for skipped in each.skipped], as_json)


@commands.command()
def refit(as_json: AsJson = False) -> None:
    """Fit the search to the archive as it is now.

    This happens by itself whenever the archive doubles. Searches go on meanwhile.
    """
    from parfocal.archive.storing import request_refit
    from parfocal.cli.waiting import wait_for_job
    from parfocal.jobs.launch import embedded_workers
    from parfocal.jobs.queue import Priority

    archive = open_archive()
    with archive.write() as session:
        job_id = request_refit(session, Priority.SOMEONE_WAITS).id
    with embedded_workers(archive.settings):
        result = wait_for_job(archive, job_id, "Fitting the search to the archive").result
    if as_json:
        print_json(result or {})
    else:
        print(f"Generation {result['generation']} is in use." if result else "No slide is indexed yet.")
