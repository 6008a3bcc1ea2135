"""Jobs as callers see them."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel

from parfocal.db.base import Json
from parfocal.db.tables import Job, JobStatus


class Fault(BaseModel):
    code: str
    message: str

    @classmethod
    def of(cls, code: str | None, message: str | None) -> Self | None:
        return cls(code=code, message=message or "") if code else None


class JobView(BaseModel):
    id: str
    kind: str
    status: JobStatus
    progress: float
    attempts: int
    slide_id: str | None
    slide_name: str | None
    error: Fault | None
    result: Json | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, job: Job) -> Self:
        plain = {name: getattr(job, name) for name in cls.model_fields.keys() - {"error"}}
        return cls(**plain, error=Fault.of(job.error_code, job.error_message))
