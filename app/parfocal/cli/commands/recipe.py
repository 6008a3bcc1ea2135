"""`recipe`."""

from typing import TYPE_CHECKING, Annotated

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.output import AsJson, counted, print_json, printable, say

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive

commands = typer.Typer(name="recipe", help="Show or change how slides are turned into features.", no_args_is_help=True)


@commands.command()
def show(as_json: AsJson = False) -> None:
    """Show the recipe in use, and any that the archive is changing to."""
    _show(open_archive(), as_json)


@commands.command("set")
def set_recipe(
    recipe: Annotated[str, typer.Argument(help="A recipe's name, a hub id, a model folder or a recipe file.")],
    leave_out: Annotated[
        bool, typer.Option("--leave-out", help="Swap even if some slides cannot be read again.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Without waiting, a running server or worker does the work.")] = True,
    as_json: AsJson = False,
) -> None:
    """Embed every slide again with another recipe, then swap to it.

    The old recipe answers searches meanwhile. If it is stopped, run it again to go on.
    """
    from parfocal.archive.recipes import named_recipe
    from parfocal.cli.waiting import resumable, wait_for_job, wait_for_slides
    from parfocal.index.recipe_change import start_change
    from parfocal.jobs import kinds
    from parfocal.jobs.launch import embedded_workers

    archive, chosen = open_archive(), named_recipe(recipe)
    with archive.write() as session:
        job = start_change(session, chosen, leave_out=leave_out).job
    if job and wait:
        with resumable(), embedded_workers(archive.settings):
            wait_for_slides(archive, None, kinds.REEMBED)
            result = wait_for_job(archive, job.id, "Fitting the search to the new features").result or {}
        if left_out := result.get("left_out"):
            say(f"{counted(left_out, 'slide')} left out until indexed again. `parfocal jobs list` says which and why.")
    if archive.settings.recipe not in (None, recipe):
        say("Unset PARFOCAL_RECIPE, or change it to the new recipe, wherever Parfocal is started.")
    _show(archive, as_json)


@commands.command()
def cancel(as_json: AsJson = False) -> None:
    """Stay with the recipe in use, and remove what was embedded with the next."""
    from parfocal.index.recipe_change import abandon_change

    archive = open_archive()
    with archive.write() as session:
        abandon_change(session)
    say("The change is given up, and what was embedded for it is removed.")
    _show(archive, as_json)


def _show(archive: "Archive", as_json: bool) -> None:
    from parfocal.index.recipe_change import recipes

    with archive.read() as session:
        found = recipes(session)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    if found.current is None:
        print("The archive takes its recipe when the first slide is indexed.")
    else:
        print(printable(f"In use: {found.current.name} ({found.current.key})"))
    if found.next:
        print(
            printable(f"Changing to: {found.next.name} ({found.next.key}), {counted(found.slides_left, 'slide')} left")
        )
    if found.job and found.job.error:
        print(printable(found.job.error.message))
