"""The table of workers, and repairs to what release 0.2.0 stored."""

from datetime import UTC, datetime
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.Column("fault_code", sa.Text(), nullable=True),
        sa.Column("fault_message", sa.Text(), nullable=True),
        sa.Column("refused_kinds", sa.JSON(), nullable=False),
        sa.Column("failed_checks", sa.Integer(), nullable=False),
        sa.Column("checked_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
    # The two defaults were each other's. A value that was chosen cannot be told from one that was left out.
    op.execute("UPDATE pacs SET poll_seconds = 60 WHERE poll_seconds = 300")
    op.execute("UPDATE pacs SET timeout_seconds = 300 WHERE timeout_seconds = 60")
    _queue_check_of_imported_features()


def _queue_check_of_imported_features() -> None:
    """Features on another scale were accepted, and may have spoilt the fit."""
    job = sa.text(
        "INSERT INTO jobs (id, kind, lane, priority, payload, status, progress, attempts, run_after, created_at) "
        "SELECT :id, 'check_features', 'bulk', 1, '{}', 'queued', 0, 0, :now, :now FROM state "
        "WHERE EXISTS (SELECT 1 FROM slides WHERE origin = 'import')"
    )
    now = sa.bindparam("now", datetime.now(UTC).replace(tzinfo=None), sa.DateTime())
    op.execute(job.bindparams(now, id=uuid4().hex))
