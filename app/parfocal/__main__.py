"""Lets `python -m parfocal` stand for `parfocal`."""

from parfocal.cli.main import run

run()
