"""Webhooks, as an administrator manages them."""

import secrets
from base64 import b64encode
from datetime import datetime
from typing import get_args

from pydantic import BaseModel, Field
from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from parfocal.db.base import now
from parfocal.db.events import EventType
from parfocal.db.tables import Delivery, Webhook
from parfocal.errors import NotFound
from parfocal.hospital.addresses import Address
from parfocal.text import tidy
from parfocal.validation import StrictModel, with_examples

SECRET_PREFIX = "whsec_"


class WebhookRequest(StrictModel):
    model_config = with_examples({"url": "https://lis.example.org/parfocal", "events": ["slide.ready"]})

    url: Address
    events: list[EventType] = Field(default=list(get_args(EventType)), min_length=1)


class WebhookView(BaseModel):
    id: str
    url: str
    events: list[str]
    created_at: datetime
    waiting: int = Field(description="Events that the receiver has yet to acknowledge.")
    delivered_at: datetime | None
    last_error: str | None = Field(description="Why the latest attempt failed, if it did.")


class NewWebhook(WebhookView):
    secret: str = Field(description="Verifies the signatures. It is not shown again.")


def add_webhook(session: Session, request: WebhookRequest) -> NewWebhook:
    secret = SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()
    webhook = Webhook(url=request.url, secret=secret, events=sorted(set(request.events)))
    session.add(webhook)
    session.flush()
    return NewWebhook(**dict(_view(session, webhook)), secret=secret)


def list_webhooks(session: Session) -> list[WebhookView]:
    return [_view(session, webhook) for webhook in session.scalars(select(Webhook).order_by(Webhook.created_at)).all()]


def remove_webhook(session: Session, webhook_id: str) -> None:
    session.delete(_get(session, webhook_id))


def retry_webhook(session: Session, webhook_id: str) -> WebhookView:
    webhook = _get(session, webhook_id)
    webhook.busy_until = now()
    session.execute(update(Delivery).filter_by(webhook_id=webhook.id).values(send_after=now()))
    return _view(session, webhook)


def _get(session: Session, webhook_id: str) -> Webhook:
    if (webhook := session.get(Webhook, tidy(webhook_id) or "")) is None:
        raise NotFound("webhook_not_found", "No webhook has this id. `parfocal webhooks list` shows them.")
    return webhook


def _view(session: Session, webhook: Webhook) -> WebhookView:
    waiting = session.scalar(select(func.count()).where(Delivery.webhook_id == webhook.id))
    stored = {name: getattr(webhook, name) for name in WebhookView.model_fields.keys() - {"waiting"}}
    return WebhookView(**stored, waiting=waiting or 0)
