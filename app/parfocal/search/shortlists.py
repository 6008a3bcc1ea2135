"""Choosing which of a large segment's slides are worth an exact comparison. The scope is applied before choosing."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import isqrt
from typing import NamedTuple

import numpy as np

from parfocal.search.columns import CODES, Columns, Rows
from parfocal.search.distances import exact_distances
from parfocal.search.entries import GROUP
from parfocal.search.faiss_scans import BinaryCodes, Bytes
from parfocal.search.fusion import FUSION_DEPTH
from parfocal.search.ranking import Comparison
from parfocal.search.segment import Mask, Segment
from parfocal.search.sketches import Sketch
from parfocal.search.threads import side_by_side

# Candidates for a list that is good to FUSION_DEPTH places. Mean codes are a rougher guide than a vector's sketch,
# and the more slides there are, the more of them crowd in front.
_VECTOR_CANDIDATES, _CONCATENATED_CANDIDATES = 1000, 300
_CODE_CANDIDATES_PER_ROOT_SLIDE = 12
_LEADERS = 3 * FUSION_DEPTH // 2
_TRIAL_PATCHES, _FEWEST_KEPT_BY_TRIAL, _KEPT_BY_TRIAL_PER_ROOT_SLIDE = 32, 8 * FUSION_DEPTH, 3


class _Draw(NamedTuple):
    space: Sequence[str]
    among: Mask
    candidates: int


class Shortlists:
    def __init__(self, segment: Segment, arrays: Columns) -> None:
        self._segment = segment
        self._sketches = Sketch.load_all(arrays)
        self._patches = {
            column: BinaryCodes(segment.columns[column])
            for space in self._sketches
            for column in space
            if column.startswith(CODES)
        }

    def for_slide(self, comparison: Comparison, eligible: Mask, breadth: int) -> Mask:
        """The eligible slides likely to lead the list, or to lead any one magnification's."""
        multi = comparison.method == "multi"
        count = breadth * (_CODE_CANDIDATES_PER_ROOT_SLIDE * isqrt(len(eligible)) if multi else _VECTOR_CANDIDATES)
        if not self._sketches or np.count_nonzero(eligible) <= max(count, breadth * _LEADERS):
            return eligible
        columns, has = list(comparison.columns), self._segment.has
        draws = [_Draw([column], eligible & has(column), count) for column in columns]
        if comparison.method == "single" and len(columns) > 1:
            # Each magnification's own list now only gives ranks. A slide competes in the space of those it has.
            draws = [draw._replace(candidates=_LEADERS) for draw in draws]
            for space in (space for size in range(len(columns)) for space in combinations(columns, size + 1)):
                alike = [has(column) if column in space else ~has(column) for column in columns]
                if (among := np.logical_and.reduce([eligible, *alike])).any():
                    draws.append(_Draw(space, among, breadth * _CONCATENATED_CANDIDATES if space[1:] else count))

        def leaders(draw: _Draw) -> Rows:
            (column,), query = draw.space, comparison.columns
            return self._leaders(self._candidates(draw, query), column, query[column], breadth)

        # Scans for vectors are over in about the time it takes to start a thread.
        found = (
            side_by_side(leaders, draws) if multi else [self._candidates(each, comparison.columns) for each in draws]
        )
        chosen = np.zeros_like(eligible)
        chosen[np.concatenate(found)] = True
        return chosen

    def _candidates(self, draw: _Draw, query: Columns) -> Rows:
        sketch = self._sketches.get(frozenset(draw.space))
        if sketch and np.count_nonzero(draw.among) > draw.candidates:
            rows = sketch.nearest(query, draw.candidates, draw.among)
            if len(rows) > draw.candidates // 4:  # Else so many tie that the sketch cannot tell them apart.
                return rows
        return np.flatnonzero(draw.among)

    def _leaders(self, rows: Rows, column: str, codes: Bytes, breadth: int) -> Rows:
        """Thins the candidates with some of the query's patches, then with all."""
        trial = codes[np.linspace(0, len(codes) - 1, min(len(codes), _TRIAL_PATCHES), dtype=int)]
        kept = max(_FEWEST_KEPT_BY_TRIAL, _KEPT_BY_TRIAL_PER_ROOT_SLIDE * isqrt(len(self._segment)))
        for query, count in (trial, breadth * kept), (codes, breadth * _LEADERS):
            if len(rows) > count:
                distances = exact_distances(self._segment, column, query, rows)
                rows = rows[distances <= np.partition(distances, count)[count]]
        return rows

    def for_patches(self, queries: Mapping[str, Bytes], eligible: Mask, slides: int, per_group: bool) -> Mask:
        """Eligible slides that include, for certain, the `slides` nearest to each query patch."""
        if 2 * np.count_nonzero(eligible) < len(eligible):
            return eligible
        chosen = np.zeros_like(eligible)
        for column, codes in queries.items():
            if column not in self._patches:
                chosen |= eligible & self._segment.has(column)
                continue
            for patches in self._patches[column].nearest(codes):
                rows = np.unique(np.searchsorted(self._segment.starts[column], patches, side="right") - 1)
                rows = rows[eligible[rows]]
                if (self._groups_among(rows) if per_group else len(rows)) < slides:
                    return eligible
                chosen[rows] = True
        return chosen

    def _groups_among(self, rows: Rows) -> int:
        groups = self._segment.label_ids(GROUP)[rows]
        return len(np.unique(groups[groups != 0])) + int(np.count_nonzero(groups == 0))
