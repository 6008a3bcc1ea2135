"""Leaving to a job what a migration cannot do without the service's own code."""

from datetime import UTC, datetime
from uuid import uuid4

import sqlalchemy as sa
from alembic import op


def queue_job(kind: str, if_any_slide: str = "TRUE") -> None:
    """`if_any_slide` is an SQL condition. An archive with no such slide gets no job."""
    job = sa.text(
        "INSERT INTO jobs (id, kind, lane, priority, payload, status, progress, attempts, run_after, created_at) "
        "SELECT :id, :kind, 'bulk', 1, '{}', 'queued', 0, 0, :now, :now FROM state "
        f"WHERE EXISTS (SELECT 1 FROM slides WHERE {if_any_slide})"
    )
    now = sa.bindparam("now", datetime.now(UTC).replace(tzinfo=None), sa.DateTime())
    op.execute(job.bindparams(now, id=uuid4().hex, kind=kind))
