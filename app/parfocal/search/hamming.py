"""Compiled Hamming kernels. They hold no lock and start no threads, so any number of requests may run them at once.

Importing numba takes a third of a second, so import this module only when codes are to be compared.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from parfocal.search.columns import Rows

Codes = NDArray[np.uint8]
Words = NDArray[np.uint64]

_BITS = 128
_PATCH_BITS = 32
_LANES = 32  # A fixed inner length, which LLVM keeps in vector registers on any processor.


def median_of_mins(query: Codes, codes: Codes, starts: Rows, rows: Rows) -> NDArray[np.float64]:
    """For each row, the median over the query's patches of the least distance to the row's codes. NaN if it has none."""
    blocks = np.resize(query.view(np.uint64), (-(-len(query) // _LANES), _LANES, 2)).transpose(0, 2, 1)
    medians = np.empty(len(rows))
    _median_of_mins(blocks.copy().ravel(), len(query), _words(codes), starts, rows, medians)
    return medians


def nearest_patches(query: Codes, codes: Codes, starts: Rows, rows: Rows) -> tuple[Rows, Rows]:
    """For each query patch and each row, which must have codes: the least distance, and the first patch that has it."""
    packed = np.empty((len(query), len(rows)), np.int64)
    _nearest_patches(_words(query), _words(codes), starts, rows, packed)
    return packed >> _PATCH_BITS, packed & ((1 << _PATCH_BITS) - 1)


def _words(codes: Codes) -> Words:
    words = codes.view(np.uint64).ravel()
    words.flags.writeable = False  # Mapped arrays are read-only; one type for all means one compilation.
    return words


@intrinsic  # type: ignore[untyped-decorator]
def _popcount(_typing: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _median_of_mins(
    blocks: Words, patches: int, words: Words, starts: Rows, rows: Rows, medians: NDArray[np.float64]
) -> None:
    least = np.empty(len(blocks) // 2, np.int64)
    for place, row in enumerate(rows):
        bag = words[2 * starts[row] : 2 * starts[row + 1]]
        if len(bag) == 0:
            medians[place] = np.nan
            continue
        for block in range(len(least) // _LANES):
            query = blocks[2 * _LANES * block :]
            lanes = least[_LANES * block :]
            for lane in range(_LANES):
                lanes[lane] = _BITS
            for patch in range(len(bag) // 2):
                low, high = bag[2 * patch], bag[2 * patch + 1]
                for lane in range(_LANES):
                    distance = _popcount(query[lane] ^ low) + _popcount(query[_LANES + lane] ^ high)
                    lanes[lane] = min(lanes[lane], distance)
        medians[place] = (_nth(least[:patches], (patches - 1) // 2) + _nth(least[:patches], patches // 2)) / 2


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _nth(distances: Rows, n: int) -> int:
    """The value at place n in sorted order, found bit by bit with no branch to mispredict."""
    value = 0
    for bit in range(7, -1, -1):
        trial, below = value | 1 << bit, 0
        for place in range(len(distances)):
            below += distances[place] < trial
        value = trial if below <= n else value
    return value


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _nearest_patches(query: Words, words: Words, starts: Rows, rows: Rows, packed: Rows) -> None:
    for place, row in enumerate(rows):
        bag = words[2 * starts[row] : 2 * starts[row + 1]]
        for asked in range(len(packed)):
            low, high = query[2 * asked], query[2 * asked + 1]
            best = (_BITS + 1) << _PATCH_BITS
            for patch in range(len(bag) // 2):
                distance = _popcount(bag[2 * patch] ^ low) + _popcount(bag[2 * patch + 1] ^ high)
                best = min(best, distance << _PATCH_BITS | patch)
            packed[asked, place] = best
