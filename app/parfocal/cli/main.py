"""The `parfocal` command."""

import sys

import typer

from parfocal.cli import sheets
from parfocal.cli.commands import (
    backup,
    evaluate,
    import_features,
    index,
    jobs,
    keys,
    pacs,
    recipe,
    search,
    serve,
    setup,
    train,
)
from parfocal.cli.invocation import NotingCommand
from parfocal.cli.output import report_error
from parfocal.errors import ParfocalError
from parfocal.gc_tuning import collect_seldom

app = typer.Typer(
    cls=NotingCommand,
    help="Search pathology slide archives by appearance. Settings are PARFOCAL_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, and with them patient identifiers.
    rich_markup_mode=None,
)
for feature in (
    serve,
    index,
    import_features,
    sheets,
    jobs,
    recipe,
    search,
    evaluate,
    train,
    keys,
    pacs,
    backup,
    setup,
):
    app.add_typer(feature.commands)


def run() -> None:
    collect_seldom()
    try:
        app(prog_name="parfocal")
    except ParfocalError as error:
        report_error(error)
        sys.exit(2)
