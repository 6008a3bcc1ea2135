"""The searchable archive: a snapshot, a few small segments of later slides, and tombstones."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from parfocal.search import snapshot
from parfocal.search.columns import CHUNK_SLIDES, Columns, Rows, aligned, codes_column, joined, pack, packed_chunks
from parfocal.search.entries import Descriptor, Entry
from parfocal.search.patches import best_patches
from parfocal.search.pool import Pool
from parfocal.search.query import Method, PatchHit, Ranking, Scope
from parfocal.search.ranking import Comparison, Standings
from parfocal.search.segment import Mask, Segment

Stamp = Mapping[str, str | int]


@dataclass(frozen=True)
class _Layer:
    segment: Segment
    dead: Rows = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.segment) - len(self.dead)

    def without(self, keys: Collection[int]) -> Self:
        rows = self.segment.rows_of(keys)
        return replace(self, dead=np.union1d(self.dead, rows)) if len(rows) else self

    def eligible(self, scope: Scope, columns: Iterable[str]) -> Mask:
        """The live slides in scope that have any of the columns."""
        allowed = self.segment.within(scope)
        allowed &= np.logical_or.reduce([self.segment.has(column) for column in columns])
        allowed[self.dead] = False
        return allowed


@dataclass(frozen=True)
class Index:
    """Never changes, so any number of threads may search one while its successor is made."""

    scales: Mapping[int, float]
    stamp: Stamp
    """Whatever the snapshot was built with, to tell which archive it shows and at what moment."""
    _base: _Layer
    _delta: tuple[_Layer, ...] = ()

    @classmethod
    def build(
        cls,
        entries: Iterable[Entry],
        scales: Mapping[int, float],
        folder: Path | None = None,
        stamp: Stamp | None = None,
    ) -> Self:
        """With a folder, the entries stream into a snapshot there, and need not fit in memory."""
        return cls._from_chunks(packed_chunks(entries), scales, folder, stamp or {})

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """None if the snapshot is missing or damaged."""
        if (found := snapshot.read(folder)) is None:
            return None
        columns, notes = found
        return cls(dict(notes["scales"]), notes["stamp"], _Layer(Segment(columns)))

    @classmethod
    def _from_chunks(
        cls, chunks: Iterable[Columns], scales: Mapping[int, float], folder: Path | None, stamp: Stamp
    ) -> Self:
        columns = (snapshot.spooled(aligned(chunks), folder) or pack([])) if folder else joined(chunks)
        if folder:
            columns = snapshot.write(folder, columns, {"scales": list(scales.items()), "stamp": dict(stamp)})
        return cls(dict(scales), dict(stamp), _Layer(Segment(columns)))

    def __len__(self) -> int:
        return sum(map(len, self._layers))

    @property
    def _layers(self) -> tuple[_Layer, ...]:
        return (self._base, *self._delta)

    def changed(self, upserts: Iterable[Entry], removed: Iterable[int]) -> Self:
        """The index with these slides added or replaced and those removed. A key in both is removed."""
        gone = set(removed)
        latest = {entry.key: entry for entry in upserts if entry.key not in gone}
        gone.update(latest)
        delta = [layer for layer in (layer.without(gone) for layer in self._delta) if len(layer)]
        if latest:
            delta.append(_Layer(Segment(pack(list(latest.values())))))
        # Merging neighbours of like size keeps the segments few, and copies each slide only a few times.
        while len(delta) > 1 and len(delta[-2]) <= 2 * len(delta[-1]) <= CHUNK_SLIDES:
            delta[-2:] = [_Layer(Segment(joined(_live_chunks(delta[-2:]))))]
        return replace(self, _base=self._base.without(gone), _delta=tuple(delta))

    @property
    def wants_compaction(self) -> bool:
        """The delta is always scanned exactly, and replayed at each start; the snapshot is costly to rewrite."""
        changes = len(self._base.dead) + sum(len(layer.segment) for layer in self._delta)
        return changes >= np.clip(len(self._base) // 50, 256, 10_000)

    def compacted(self, folder: Path | None, stamp: Stamp) -> Self:
        return self._from_chunks(_live_chunks(self._layers), self.scales, folder, stamp)

    def search(
        self,
        query: Descriptor,
        method: Method,
        magnifications: Iterable[int],
        k: int,
        scope: Scope,
        exact: bool = False,
        vote_weights: Mapping[int, float] | None = None,
    ) -> Ranking:
        comparison = Comparison.of(query, method, magnifications)
        if not comparison.columns or k < 1:
            return Ranking([], [], 0)
        drawn = [(layer.segment, np.flatnonzero(layer.eligible(scope, comparison.columns))) for layer in self._layers]
        usual = float(np.median(list(self.scales.values()) or [1.0]))
        scales = {each: self.scales.get(each, usual) for each in comparison.magnifications}
        standings = Standings(Pool(drawn), comparison, scales, complete=True)
        hits = standings.hits(k, scope.best_per_group)
        votes = standings.votes(hits, k, scope.best_per_group, vote_weights or {})
        return Ranking(hits, votes, sum(vote.count for vote in votes))

    def search_patches(
        self, codes: Mapping[int, NDArray[np.uint8]], scope: Scope, candidates: int, exact: bool = False
    ) -> list[PatchHit]:
        """In each of `candidates` slides, the patch nearest to each query patch. The nearest come first."""
        codes = {each: np.ascontiguousarray(query, np.uint8) for each, query in codes.items() if len(query)}
        if not codes or candidates < 1:
            return []
        columns = [codes_column(each) for each in codes]
        drawn = [(layer.segment, np.flatnonzero(layer.eligible(scope, columns))) for layer in self._layers]
        return best_patches(Pool(drawn), codes, candidates, scope.best_per_group)


def _live_chunks(layers: Iterable[_Layer]) -> Iterator[Columns]:
    for layer in layers:
        yield from layer.segment.chunks(layer.dead)
