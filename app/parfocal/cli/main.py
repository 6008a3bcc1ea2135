"""The `parfocal` command."""

import sys

import typer

from parfocal.cli import (
    bulk,
    evaluation,
    hospital,
    importing,
    indexing,
    keys,
    operations,
    search,
    serving,
    setup,
    training,
)
from parfocal.cli.invocation import NotingCommand
from parfocal.cli.output import report_error
from parfocal.errors import ParfocalError
from parfocal.garbage import collect_seldom

app = typer.Typer(
    cls=NotingCommand,
    help="Search pathology slide archives by appearance. Settings are PARFOCAL_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, and with them patient identifiers.
    rich_markup_mode=None,
)
for feature in (serving, indexing, importing, bulk, search, evaluation, training, keys, hospital, operations, setup):
    app.add_typer(feature.commands)


def run() -> None:
    collect_seldom()
    try:
        app(prog_name="parfocal")
    except ParfocalError as error:
        report_error(error)
        sys.exit(2)
