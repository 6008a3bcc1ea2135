"""Choosing which of a large segment's slides are worth an exact comparison. The scope is applied before choosing."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from parfocal.search.columns import CODES, Columns, Rows
from parfocal.search.entries import GROUP
from parfocal.search.faiss_scans import BinaryCodes, Bytes
from parfocal.search.fusion import FUSION_DEPTH
from parfocal.search.ranking import Comparison
from parfocal.search.segment import Mask, Segment
from parfocal.search.sketches import Sketch

# Candidates for a list that is good to FUSION_DEPTH places. A mean code is a rougher guide than a vector's sketch.
_CODE_CANDIDATES, _VECTOR_CANDIDATES = 1000, 300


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
        columns = list(comparison.columns)
        count = breadth * (_CODE_CANDIDATES if comparison.method == "multi" else _VECTOR_CANDIDATES)
        if not self._sketches or np.count_nonzero(eligible) <= 2 * count:
            return eligible
        has = self._segment.has
        wanted = [([column], eligible & has(column), count) for column in columns]
        if comparison.method == "single" and len(columns) > 1:
            # Each magnification's own list now only gives ranks. A slide competes in the space of those it has.
            wanted = [(space, among, 3 * FUSION_DEPTH // 2) for space, among, _ in wanted]
            for space in (space for size in range(len(columns)) for space in combinations(columns, size + 1)):
                alike = [has(column) if column in space else ~has(column) for column in columns]
                wanted.append((list(space), np.logical_and.reduce([eligible, *alike]), count))
        chosen = np.zeros_like(eligible)
        for names, among, most in wanted:
            if (sketch := self._sketches.get(frozenset(names))) and np.count_nonzero(among) > most:
                rows = sketch.nearest(comparison.columns, most, among)
                # So many ties that the sketch cannot tell the slides apart.
                chosen[rows if len(rows) > most // 2 else among] = True
            else:
                chosen |= among
        return chosen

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
