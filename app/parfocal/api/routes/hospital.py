"""All that a hospital's other systems call."""

from fastapi import APIRouter

from parfocal.api.routes import uploads

router = APIRouter()
for feature in (uploads,):
    router.include_router(feature.router)
