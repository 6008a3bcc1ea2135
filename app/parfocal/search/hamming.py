"""Compiled Hamming kernels. They hold no lock and start no threads, so any number of requests may run them at once.

Importing numba takes a third of a second, so import this module only when codes are to be compared.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from parfocal.search.columns import Rows

Codes = NDArray[np.uint8]
Words = NDArray[np.uint64]

_BITS = 128
_PATCH_BITS = 32
_LANES = 16
_ROWS_AHEAD, _WORDS_PER_CACHE_LINE = 2, 8
_CLUSTERING_ROUNDS = 3


def median_of_mins(query: Codes, codes: Codes, starts: Rows, rows: Rows) -> NDArray[np.float64]:
    """For each row, the median over the query's patches of the least distance to its codes. NaN if it has none."""
    blocks = np.resize(query.view(np.uint64), (-(-len(query) // _LANES), _LANES, 2)).transpose(0, 2, 1)
    medians = np.empty(len(rows))
    _median_of_mins(blocks.copy().ravel(), len(query), _words(codes), starts, rows, medians)
    return medians


def nearest_patches(query: Codes, codes: Codes, starts: Rows, rows: Rows) -> tuple[Rows, Rows]:
    """For each query patch and each row, which must have codes: the least distance, and the first patch that has it."""
    packed = np.empty((len(query), len(rows)), np.int64)
    _nearest_patches(_words(query), _words(codes), starts, rows, packed)
    return packed >> _PATCH_BITS, packed & ((1 << _PATCH_BITS) - 1)


def tissue_sums(codes: Codes, starts: Rows, rows: Rows) -> NDArray[np.int32]:
    """Splits each row's codes into two clusters, and sums each cluster with bits as +1 and -1: (rows, 2, 128)."""
    sums = np.empty((len(rows), 2, _BITS), np.int32)
    _tissue_sums(_words(codes), starts, rows, sums)
    return sums


def _words(codes: Codes) -> Words:
    words = codes.view(np.uint64).ravel()
    words.flags.writeable = False  # Mapped arrays are read-only; one type for all means one compilation.
    return words


@intrinsic  # type: ignore[untyped-decorator]
def _popcount(_typing: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_typing: Any, words: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(words)(context, builder, arguments[0]).data, arguments[1:])
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        for_reading, keep_near, data = flag(0), flag(3), flag(1)
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(prefetch, [address, for_reading, keep_near, data])

    return types.void(words, position), generate


@intrinsic  # type: ignore[untyped-decorator]
def _least_of_block(_typing: Any, block: Any, bag: Any, least: Any) -> Any:
    """least[lane] = the least distance from a query patch to the bag. A block is 16 low words, then 16 high words.

    Written with LLVM's portable vectors, which stay in registers; the same loop in numba goes through memory.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block, bag, least = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        word, index = ir.IntType(64), ir.IntType(32)
        lanes = ir.VectorType(word, _LANES)
        popcount = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(lanes, [lanes]), f"llvm.ctpop.v{_LANES}i64"
        )
        halves = builder.bitcast(block.data, lanes.as_pointer())
        query = [builder.load(builder.gep(halves, [word(half)]), align=8) for half in (0, 1)]
        best = cgutils.alloca_once_value(builder, lanes(_BITS))
        with cgutils.for_range_slice(builder, word(0), bag.nitems, word(2)) as (patch, _):
            distances = lanes(0)
            for half in (0, 1):
                stored = builder.load(builder.gep(bag.data, [builder.add(patch, word(half))]))
                first_lane = builder.insert_element(lanes(0), stored, index(0))
                every_lane = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(index, _LANES)(0))
                distances = builder.add(distances, builder.call(popcount, [builder.xor(query[half], every_lane)]))
            so_far = builder.load(best)
            builder.store(builder.select(builder.icmp_signed("<", distances, so_far), distances, so_far), best)
        builder.store(builder.load(best), builder.bitcast(least.data, lanes.as_pointer()), align=8)

    return types.void(block, bag, least), generate


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _median_of_mins(
    blocks: Words, patches: int, words: Words, starts: Rows, rows: Rows, medians: NDArray[np.float64]
) -> None:
    least = np.empty(len(blocks) // 2, np.int64)
    for place, row in enumerate(rows):
        # Candidates lie far apart, where the processor cannot guess what to fetch next.
        coming = rows[min(place + _ROWS_AHEAD, len(rows) - 1)]
        for position in range(2 * starts[coming], 2 * starts[coming + 1], _WORDS_PER_CACHE_LINE):
            _prefetch(words, position)
        bag = words[2 * starts[row] : 2 * starts[row + 1]]
        if len(bag) == 0:
            medians[place] = np.nan
            continue
        for first in range(0, len(least), _LANES):
            _least_of_block(blocks[2 * first :], bag, least[first:])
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


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _tissue_sums(words: Words, starts: Rows, rows: Rows, sums: NDArray[np.int32]) -> None:
    for place, row in enumerate(rows):
        bag = words[2 * starts[row] : 2 * starts[row + 1]].reshape(-1, 2)
        centres = np.zeros((2, 2), np.uint64)
        _sum_by_centre(bag, centres, sums[place])
        for cluster in (1, 0):
            furthest = np.argmax(np.array([_distance(code, centres[1 - cluster]) for code in bag]))
            centres[cluster] = bag[furthest]
        for _ in range(_CLUSTERING_ROUNDS):
            _sum_by_centre(bag, centres, sums[place])


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _sum_by_centre(bag: Words, centres: Words, sums: NDArray[np.int32]) -> None:
    """One round of k-means on bits: each code joins the nearer centre, and each centre becomes its codes' majority."""
    sums[:] = 0
    for code in bag:
        total = sums[int(_distance(code, centres[1]) < _distance(code, centres[0]))]
        for half in range(2):
            word, part = np.int64(code[half]), total[64 * half :]
            for bit in range(64):
                part[bit] += 2 * (word >> bit & 1) - 1
    for cluster, half in np.ndindex(2, 2):
        majority = 0
        for bit in range(64):
            majority |= int(sums[cluster, 64 * half + bit] > 0) << bit
        centres[cluster, half] = majority


@njit(cache=True, nogil=True, inline="always")  # type: ignore[untyped-decorator]
def _distance(one: Words, other: Words) -> Any:
    return _popcount(one[0] ^ other[0]) + _popcount(one[1] ^ other[1])
