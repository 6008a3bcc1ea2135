"""Exact distances from a query to chosen slides of a segment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from parfocal.search.columns import Rows
from parfocal.search.segment import Segment

Distances = NDArray[np.float64]


def exact_distances(segment: Segment, column: str, query: NDArray[Any], rows: Rows) -> Distances:
    """Median-of-mins for a column of codes, Euclidean for one of vectors. NaN for a slide that lacks the column."""
    if column not in segment.starts or not len(segment.columns[column]):
        return np.full(len(rows), np.nan)
    stored, starts = segment.columns[column], segment.starts[column]
    if query.shape[1] != stored.shape[1]:
        raise ValueError(f"The query has {query.shape[1]} values a row in {column}, the index {stored.shape[1]}.")
    if stored.dtype == np.uint8:
        from parfocal.search.hamming import median_of_mins

        return median_of_mins(query, stored, starts, rows)
    has = segment.has(column)[rows]
    distances = np.full(len(rows), np.nan)
    distances[has] = _euclidean(query, stored, starts[rows[has]])
    return distances


def single_threaded_faiss() -> Any:
    """Requests already run side by side, and OpenMP would start a spinning team of threads for each of them."""
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss


def _euclidean(query: NDArray[np.float32], vectors: NDArray[np.float32], chosen: Rows) -> Distances:
    faiss = single_threaded_faiss()
    squares = np.empty(len(chosen), np.float32)
    pointers = map(faiss.swig_ptr, (squares, query, vectors, chosen))
    faiss.fvec_L2sqr_by_idx(*pointers, vectors.shape[1], 1, len(chosen))
    return np.sqrt(squares, dtype=np.float64)
