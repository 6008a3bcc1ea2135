"""`search`."""

from typing import Annotated, Literal

import typer

from parfocal.cli.commands.index import FallbackMpp
from parfocal.cli.output import AsJson
from parfocal.search.choices import Exclusion, Method

commands = typer.Typer()


@commands.command()
def search(
    slide: Annotated[str, typer.Argument(help="An indexed slide's id or name, any slide file, or a PNG or JPEG.")],
    method: Annotated[Method | None, typer.Option(help="By default, the best on this archive.")] = None,
    magnifications: Annotated[str | None, typer.Option(metavar="5,10,20", help="By default, all it has.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many hits.")] = 10,
    filters: Annotated[
        list[str] | None, typer.Option("--filter", metavar="FIELD=VALUE", help="May be repeated.")
    ] = None,
    exclude: Annotated[Exclusion, typer.Option(help="Leave out slides that share this with it.")] = "patient",
    group: Annotated[Literal["slide", "patient"], typer.Option(help="One hit for each of these.")] = "slide",
    region: Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="Search by this part, in pixels.")] = None,
    taken_at: Annotated[
        float | None, typer.Option(metavar="20", help="For a PNG or JPEG, the magnification it was taken at.")
    ] = None,
    like: Annotated[
        list[str] | None, typer.Option(metavar="SLIDE", help="More like this earlier hit. May be repeated.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Compare with every slide instead of a shortlist.")] = False,
    mpp: FallbackMpp = None,
    as_json: AsJson = False,
) -> None:
    """Find the slides that look most like a slide, a region of one or a picture."""
    from parfocal.cli import searching

    options = {
        "method": method,
        "magnifications": magnifications and searching.numbers(magnifications, "--magnifications"),
        "k": k,
        "filters": searching.grouped(filters or []),
        "exclude": exclude,
        "group": group,
        "exact": exact,
        "region": region and searching.rectangle(region),
    }
    searching.show(searching.run(slide, options, like or [], mpp, taken_at), as_json)
