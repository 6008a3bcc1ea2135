"""What the web interface needs beyond slides, jobs and plain search. All of it is public."""

from fastapi import APIRouter

from parfocal.api.routes.workbench import browsing, exports, pictures, regions

router = APIRouter()
for feature in (browsing, pictures, regions, exports):
    router.include_router(feature.router)
