"""`demo` and `download`."""

from pathlib import Path
from typing import Annotated

import typer

from parfocal.cli.output import say
from parfocal.errors import InvalidInput

commands = typer.Typer()

_DEMO_PATIENTS_PER_KIND = 7
"""Enough for a slide's own kind to win the vote of ten hits."""
_DEMO_SIZE_PX = (2880, 2160)


@commands.command()
def demo(folder: Annotated[Path, typer.Argument(file_okay=False, help="Where to write them.")]) -> None:
    """Write a few synthetic slides and their metadata.csv, to try Parfocal on."""
    from parfocal.slides.synthetic import KINDS, write_synthetic_slide

    if (folder / "metadata.csv").exists():
        raise InvalidInput("folder_in_use", f"{folder} already has a metadata.csv. Name an empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    say("Drawing synthetic slides. They show no real tissue.")
    rows = ["slide,patient,site,diagnosis,stain"]
    for number, kind in enumerate(KINDS[::4] * _DEMO_PATIENTS_PER_KIND, 1):
        slide = write_synthetic_slide(folder / f"synthetic-{number:02}.svs", number, kind, _DEMO_SIZE_PX)
        rows.append(f"{slide.name},SYNTHETIC-{number:02},Synthetic,Synthetic {kind},H&E")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")


@commands.command()
def download(recipe: Annotated[str, typer.Argument(help="A recipe's name or a hub id.")]) -> None:
    """Fetch a recipe's weights now, so that indexing needs no internet later."""
    from parfocal_models.encoders import load_encoders
    from parfocal_models.errors import ModelError
    from parfocal_models.recipes import resolve_recipe

    try:
        load_encoders(resolve_recipe(recipe))
    except ModelError as error:
        raise InvalidInput("bad_recipe", str(error)) from error
    say(f"The weights of {recipe} are cached.")
