"""The index that follows the change log."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock

from sqlalchemy.orm import Session

from parfocal.archive.descriptors import entries
from parfocal.archive.generations import Generation, active_generation, load_generation
from parfocal.db.changes import changed_since
from parfocal.db.database import Database, state_of
from parfocal.db.tables.features import GenerationRow
from parfocal.errors import Conflict
from parfocal.search.index import Index


@dataclass(frozen=True)
class View:
    """An index at least as new as the transaction it came with, and the generation that its codes belong to."""

    generation_id: int
    generation: Generation
    index: Index
    lineage: str
    counter: int


class LiveIndex:
    def __init__(self, database: Database, snapshots: Path) -> None:
        self._database = database
        self._snapshots = snapshots
        self._view: View | None = None
        self._lock = Lock()

    @contextmanager
    def reading(self) -> Iterator[tuple[Session, View]]:
        with self._database.read() as session:
            # The transaction starts under the lock, so it is never older than the view it finds.
            with self._lock:
                if (row := active_generation(session)) is None:
                    raise Conflict("archive_empty", "No slide is indexed yet. Add some with `parfocal index`.")
                view = self._view = self._caught_up(session, row, self._view)
            yield session, view

    def prepare(self, generation_id: int) -> None:
        """Write a generation's snapshot before it is swapped in, so that no search waits for it."""
        with self._database.read() as session:
            self._caught_up(session, session.get_one(GenerationRow, generation_id), None)

    def _caught_up(self, session: Session, row: GenerationRow, view: View | None) -> View:
        state = state_of(session)
        lineage = f"{state.archive_id}-{state.restore_epoch}-{row.id}-{row.revision}"
        if view is None or view.lineage != lineage:
            generation, folder = load_generation(session, row), self._snapshots / lineage
            index = Index.open(folder)
            if index is None or int(index.stamp["counter"]) > state.counter:
                index = Index.build(entries(session, row.id), generation.scales, folder, {"counter": state.counter})
            view = View(row.id, generation, index, lineage, int(index.stamp["counter"]))
        if view.counter < state.counter:
            keys = changed_since(session, view.counter)
            present = list(entries(session, row.id, keys))
            index = view.index.changed(present, keys - {entry.key for entry in present})
            view = replace(view, index=index, counter=state.counter)
        return view
