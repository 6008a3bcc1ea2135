"""All that a hospital's other systems call."""

from fastapi import APIRouter

from parfocal.api.routes import cases, pacs, uploads, webhooks

router = APIRouter()
for feature in (uploads, cases, pacs, webhooks):
    router.include_router(feature.router)
