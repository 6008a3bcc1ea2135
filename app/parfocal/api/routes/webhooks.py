"""Managing webhooks."""

from fastapi import APIRouter, Depends

from parfocal.api.auth import Admin, OpenArchive
from parfocal.api.idempotency import shows_secret
from parfocal.db.paging import Page
from parfocal.hospital.webhooks import subscriptions

router = APIRouter(prefix="/webhooks", tags=["Webhooks"])


@router.post("", status_code=201, dependencies=[Depends(shows_secret)])
def add_webhook(_: Admin, archive: OpenArchive, request: subscriptions.WebhookRequest) -> subscriptions.NewWebhook:
    """Events from now on are posted to the address, signed to the Standard Webhooks scheme."""
    with archive.write() as session:
        return subscriptions.add_webhook(session, request)


@router.get("")
def list_webhooks(_: Admin, archive: OpenArchive) -> Page[subscriptions.WebhookView]:
    with archive.read() as session:
        return Page(items=subscriptions.list_webhooks(session))


@router.post("/{webhook_id}/retry")
def retry_webhook(_: Admin, archive: OpenArchive, webhook_id: str) -> subscriptions.WebhookView:
    """Send its waiting events now, and not at their next attempt."""
    with archive.write() as session:
        return subscriptions.retry_webhook(session, webhook_id)


@router.delete("/{webhook_id}", status_code=204)
def remove_webhook(_: Admin, archive: OpenArchive, webhook_id: str) -> None:
    with archive.write() as session:
        subscriptions.remove_webhook(session, webhook_id)
