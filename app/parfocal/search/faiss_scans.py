"""Every call into FAISS: on the GPU when there is one, otherwise straight on the mapped arrays.

Distances in these scans are whole numbers, and rows that tie for the last place are all left out, so both devices
give the same rows. FAISS is imported on first use, which keeps the command line quick to start.
"""

import logging
import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parfocal.search.columns import Rows

Bytes = NDArray[np.uint8]

GPU_MOST_NEIGHBOURS = 2048

_log = logging.getLogger(__name__)
_gpu_lock = threading.Lock()  # GPU indexes are unsafe even for concurrent reads.


def euclidean(query: NDArray[np.float32], vectors: NDArray[np.float32], chosen: Rows) -> NDArray[np.float64]:
    faiss = _faiss()
    squares = np.empty(len(chosen), np.float32)
    faiss.fvec_L2sqr_by_idx(*map(faiss.swig_ptr, (squares, query, vectors, chosen)), vectors.shape[1], 1, len(chosen))
    return np.sqrt(squares, dtype=np.float64)


class ByteVectors:
    """A FAISS index of vectors with one byte to a dimension."""

    def __init__(self, serialised: Bytes) -> None:
        self._serialised = serialised
        self._gpu = _GpuCopy()

    @staticmethod
    def serialise(vectors: Bytes) -> Bytes:
        faiss = _faiss()
        index = faiss.IndexScalarQuantizer(vectors.shape[1], faiss.ScalarQuantizer.QT_8bit_direct)
        index.add_sa_codes(vectors)
        return np.asarray(faiss.serialize_index(index))

    def nearest(self, query: Bytes, count: int, allowed: NDArray[np.bool_]) -> Rows:
        """Up to `count` of the allowed rows, of which there must be more than that."""
        point = query.astype(np.float32)
        # A GPU index takes no filter, so it is asked for all it can give, and the CPU steps in if that is too few.
        if found := self._gpu.search(point, self._upload):
            distances, rows = (part[0][allowed[found[1][0]] & (found[1][0] >= 0)] for part in found)
            if len(rows) > count:
                return np.asarray(rows[distances < distances[count]])
        faiss = _faiss()
        bitmap = np.packbits(allowed, bitorder="little")
        selector = faiss.IDSelectorBitmap(bitmap)
        (distances,), (rows,) = self._index.search(point, count + 1, params=faiss.SearchParameters(sel=selector))
        return np.asarray(rows[distances < distances[count]])

    @cached_property
    def _index(self) -> Any:
        faiss = _faiss()
        return faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(self._serialised), len(self._serialised)))

    def _upload(self, resources: Any) -> Any:
        index = _faiss().GpuIndexFlatL2(resources, self._index.d)
        index.add(self._index.reconstruct_n(0, self._index.ntotal))
        return index


class BinaryCodes:
    """A flat FAISS binary index over every patch's code. On the CPU it keeps no copy of them."""

    def __init__(self, codes: Bytes) -> None:
        self._codes = codes
        self._gpu = _GpuCopy()

    def nearest(self, queries: Bytes) -> list[Rows]:
        """For each query, all the patches within some distance of it: as many as a GPU returns, at most."""
        found = self._gpu.search(queries, self._upload)
        found = found or _faiss().knn_hamming(queries, self._codes, GPU_MOST_NEIGHBOURS)
        return [patches[distances < distances[-1]] for distances, patches in zip(*found, strict=True)]

    def _upload(self, resources: Any) -> Any:
        index = _faiss().GpuIndexBinaryFlat(resources, 8 * self._codes.shape[1])
        index.add(self._codes)
        return index


class _GpuCopy:
    """Uploaded at the first search. Without a GPU, or once it has failed, every search gives None."""

    def __init__(self) -> None:
        self._failed = False
        self._index: Any = None

    def search(self, queries: NDArray[Any], upload: Callable[[Any], Any]) -> tuple[NDArray[Any], Rows] | None:
        if not _faiss().get_num_gpus():
            return None
        with _gpu_lock:
            if self._failed:
                return None
            try:
                self._index = self._index or upload(_gpu_resources())
                distances, rows = self._index.search(queries, GPU_MOST_NEIGHBOURS)
            except RuntimeError:
                _log.warning("FAISS could not use the GPU for an index, which is searched on the CPU.", exc_info=True)
                self._failed, self._index = True, None
                return None
            return distances, rows


@cache
def _gpu_resources() -> Any:
    return _faiss().StandardGpuResources()


def _faiss() -> Any:
    import faiss

    # Requests already run side by side, and OpenMP would keep a spinning team of threads for each of them.
    faiss.omp_set_num_threads(1)
    return faiss
