"""Notices slide-microscopy series in a PACS, and has each fetched once it has stopped growing."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from parfocal.archive.handle import Archive
from parfocal.archive.tombstones import deleted_among
from parfocal.db.base import now
from parfocal.db.tables import Pacs, SeenSeries
from parfocal.errors import ParfocalError
from parfocal.hospital.pacs.dicomweb import DicomWeb, Series
from parfocal.hospital.pacs.fetches import fetch_unasked, tombstone_keys_of

_RECENT = timedelta(days=30)
_LISTING_SHARE = 0.02
"""Of its time that a PACS spends listing everything. Polls in between ask only for recent studies."""
_CLAIM = timedelta(minutes=5)

log = logging.getLogger(__name__)


def poll(archive: Archive) -> None:
    """A supervisor's duty."""
    with archive.read() as session:
        names = session.scalars(select(Pacs.name).where(Pacs.poll != "off", Pacs.poll_after <= now())).all()
    for name in names:
        with archive.write() as session:
            if (pacs := session.get(Pacs, name)) is None or pacs.poll_after > now():
                continue
            pacs.poll_after = now() + _CLAIM
        outcome = _poll_once(archive, pacs)
        with archive.write() as session:
            next_poll = now() + timedelta(seconds=pacs.poll_seconds)
            # If it was saved again meanwhile, the claim is gone and this outcome is about the old settings.
            claimed = update(Pacs).filter_by(name=name, poll_after=pacs.poll_after)
            session.execute(claimed.values(**outcome, poll_after=next_poll))


def _poll_once(archive: Archive, pacs: Pacs) -> dict[str, object]:
    """Returns the columns to store."""
    started = now()
    lists_all = pacs.list_all_after is None or pacs.list_all_after <= started
    try:
        with DicomWeb(pacs) as client:
            for page in client.slide_series(None if lists_all else (started - _RECENT).date()):
                _note(archive, pacs, _unsettled(archive, pacs, client, page), started)
    except ParfocalError as error:
        log.warning("Polling the PACS %s failed: %s", pacs.name, error.code)
        return {"error_code": error.code, "error_message": error.message}
    outcome: dict[str, object] = {"polled_at": now(), "error_code": None, "error_message": None}
    if lists_all:
        outcome["list_all_after"] = started + min((now() - started) / _LISTING_SHARE, timedelta(days=1))
    return outcome


def _unsettled(archive: Archive, pacs: Pacs, client: DicomWeb, page: Sequence[Series]) -> list[Series]:
    """Those that may need something done. Most polls find none, and so write nothing."""
    with archive.read() as session:
        seen = _seen(session, pacs, page)
        deleted = deleted_among(session, (key for series in page for key in tombstone_keys_of(series)))
    return [
        series if series.instances is not None else replace(series, instances=len(client.instances(series)))
        for series in page
        if deleted.isdisjoint(tombstone_keys_of(series))
        if (row := seen.get(series.digest)) is None
        or _is_waiting(pacs, row)
        or series.instances not in (None, row.instances)
    ]


def _note(archive: Archive, pacs: Pacs, page: Sequence[Series], listed_at: datetime) -> None:
    if not page:
        return
    with archive.write() as session:
        if session.get(Pacs, pacs.name) is None:
            return
        seen = _seen(session, pacs, page)
        for series in page:
            instances = series.instances or 0
            if (row := seen.get(series.digest)) is None:
                state = "earlier" if pacs.list_all_after is None and pacs.poll == "new" else "settling"
                session.add(
                    SeenSeries(pacs_name=pacs.name, digest=series.digest, instances=instances, since=now(), state=state)
                )
            elif row.instances != instances:
                row.instances, row.since, row.state = instances, now(), "settling"
            elif _is_waiting(pacs, row) and listed_at - row.since >= timedelta(seconds=pacs.settle_seconds):
                row.state = "queued"
                fetch_unasked(session, pacs, series)


def _is_waiting(pacs: Pacs, row: SeenSeries) -> bool:
    return row.state == "settling" or (row.state == "earlier" and pacs.poll == "all")


def _seen(session: Session, pacs: Pacs, page: Collection[Series]) -> dict[str, SeenSeries]:
    digests = [series.digest for series in page]
    rows = session.scalars(select(SeenSeries).where(SeenSeries.pacs_name == pacs.name, SeenSeries.digest.in_(digests)))
    return {row.digest: row for row in rows}
