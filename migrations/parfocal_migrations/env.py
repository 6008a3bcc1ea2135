"""Alembic's entry point. `upgrade` hands it an open transaction."""

from alembic import context

from parfocal.db.base import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
