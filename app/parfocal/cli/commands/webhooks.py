"""`webhooks`."""

from typing import Annotated

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.options import checked
from parfocal.cli.output import AsJson, counted, print_items, say

commands = typer.Typer(name="webhooks", help="Tell other systems of ready slides and ended jobs.", no_args_is_help=True)

WebhookId = Annotated[str, typer.Argument(metavar="ID")]


@commands.command("add")
def add_webhook(
    url: Annotated[str, typer.Argument(help="Where events are posted.")],
    event: Annotated[
        list[str] | None, typer.Option(help="slide.ready, slide.needs_attention or job.finished. By default all.")
    ] = None,
) -> None:
    """Add a webhook and print its signing secret, which cannot be shown again."""
    from parfocal.hospital.webhooks.subscriptions import WebhookRequest, add_webhook

    request = checked(WebhookRequest, url=url, events=event)
    with open_archive().write() as session:
        webhook = add_webhook(session, request)
    print(webhook.secret)


@commands.command("list")
def list_webhooks(as_json: AsJson = False) -> None:
    """Show each webhook, and the events that wait for its receiver."""
    from parfocal.hospital.webhooks.subscriptions import list_webhooks

    with open_archive().read() as session:
        views = list_webhooks(session)
    rows = [(view.id, view.url, ", ".join(view.events), view.waiting, view.last_error) for view in views]
    print_items(views, as_json, ["Id", "URL", "Events", "Waiting", "Error"], rows)


@commands.command("retry")
def retry_webhook(webhook_id: WebhookId) -> None:
    """Send a webhook's waiting events now."""
    from parfocal.hospital.webhooks.subscriptions import retry_webhook

    with open_archive().write() as session:
        waiting = retry_webhook(session, webhook_id).waiting
    say(f"`parfocal serve` or a worker will send {counted(waiting, 'event')}.")


@commands.command("remove")
def remove_webhook(webhook_id: WebhookId) -> None:
    """Remove a webhook, with the events that wait for it."""
    from parfocal.hospital.webhooks.subscriptions import remove_webhook

    with open_archive().write() as session:
        remove_webhook(session, webhook_id)
