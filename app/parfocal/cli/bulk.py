"""The commands that look after a whole archive."""

import typer

from parfocal.cli import jobs, recipes, sheets

commands = typer.Typer()
for feature in (sheets, jobs, recipes):
    commands.add_typer(feature.commands)
