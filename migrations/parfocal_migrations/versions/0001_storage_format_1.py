"""Storage format 1."""

from alembic import op

from parfocal.db.base import Base, new_id
from parfocal.db.tables.state import State

revision = "0001"
down_revision = None


def upgrade() -> None:
    Base.metadata.create_all(op.get_bind())
    op.bulk_insert(
        State.__table__, [{"id": 1, "archive_id": new_id(), "restore_epoch": new_id(), "counter": 0, "paused": False}]
    )  # type: ignore[arg-type]
