"""The commands that look after a whole archive."""

import typer

from parfocal.cli import jobs

commands = typer.Typer()
for feature in (jobs,):
    commands.add_typer(feature.commands)
