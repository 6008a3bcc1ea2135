"""The table of workers, and repairs to what release 0.2.0 stored."""

import sqlalchemy as sa
from alembic import op

from parfocal_migrations.queueing import queue_job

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
    # Features on another scale were accepted, and may have spoilt the fit.
    queue_job("check_features", if_any_slide="origin = 'import'")
