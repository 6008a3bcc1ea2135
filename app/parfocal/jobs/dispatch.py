"""Telling workers that there is work.

A message names only a lane, and the worker that gets it claims that lane's most urgent job. So an upload overtakes a
backlog of any length, a backlog takes no room in the broker, and a lost or repeated message does no harm.
"""

import logging
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from parfocal.db.tables.jobs import Lane
from parfocal.settings import Settings

if TYPE_CHECKING:
    from celery import Celery

TASK_NAME = "parfocal.run_next"

log = logging.getLogger(__name__)


def wake_after_commit(session: Session, lane: Lane) -> None:
    session.info.setdefault("lanes_to_wake", set()).add(lane)


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def committed(self, session: Session) -> None:
        for lane in session.info.pop("lanes_to_wake", ()):
            self.wake(lane)

    def wake(self, lane: Lane) -> None:
        try:
            if self._settings.embedded:
                self.signal_file(lane).touch()
            else:
                self.celery.send_task(TASK_NAME, [lane], queue=lane, retry=False, expires=3600)
        except Exception:
            log.warning("Could not wake the %s lane; the sweeper will try again", lane)

    def remind(self, lane: Lane) -> None:
        """Wake the lane unless a message is still waiting, so that none pile up behind a long job."""
        if not self._settings.embedded:
            with self.celery.connection_for_read() as connection:
                if connection.default_channel.client.llen(lane):
                    return
        self.wake(lane)

    def signal_file(self, lane: Lane) -> Path:
        """Embedded workers watch its modification time, which is far cheaper than asking the database."""
        return self._settings.scratch / f"wake-{lane}"

    @cached_property
    def celery(self) -> "Celery":
        return celery_app(self._settings)


def celery_app(settings: Settings) -> "Celery":
    from celery import Celery

    app = Celery("parfocal", broker=settings.broker_url, set_as_current=False)
    app.conf.update(
        task_ignore_result=True,
        # Together these keep a busy worker from holding a message that an idle one could use.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_connect_timeout": 2, "max_retries": 0},
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    return app
