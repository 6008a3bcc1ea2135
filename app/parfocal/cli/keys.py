"""`keys`."""

from typing import Annotated, Literal

import typer

from parfocal.cli.opening import open_archive

commands = typer.Typer()
keys = typer.Typer(name="keys", help="Manage API keys.", no_args_is_help=True)
commands.add_typer(keys)


@keys.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    role: Annotated[Literal["viewer", "integration", "admin"], typer.Option()] = "viewer",
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from parfocal.access.keys import create_key

    with open_archive().write() as session:
        key = create_key(session, name, role)
    print(key)


@keys.command()
def link(port: Annotated[int, typer.Option(help="The port that `serve` listens on.")] = 8000) -> None:
    """Print a link that signs one browser in as an administrator, once, within an hour."""
    from parfocal.access.sessions import sign_in_link

    archive = open_archive()
    with archive.write() as session:
        url = sign_in_link(session, archive.settings.public_url or f"http://127.0.0.1:{port}")
    print(url)
