"""Read planned patches in threads, ahead of the encoder and in bounded memory."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from parfocal.slides.overview import default_threads, with_white_background
from parfocal.slides.pyramid import Box, CorruptTile, Pixels, TileCache
from parfocal.slides.reader import SlideReader

_READ_AHEAD_BYTES = 128 * 2**20
_GROUP_SIDE_PATCHES = 8
_UNRESAMPLED_WITHIN = 0.012


class PatchBatch(NamedTuple):
    magnification: int
    rows: NDArray[np.intp]
    """Indices into the plan's rows for this magnification, in no particular order."""
    pixels: Pixels
    """Patches, height, width, RGB."""


class PlannedPatch(NamedTuple):
    size: int
    magnification: int
    row: int
    x: int
    y: int


def read_patch(slide: SlideReader, x: int, y: int, size: int, patch_px: int) -> Pixels:
    """One patch, read as for indexing. Raises CorruptTile."""
    return with_white_background(slide.read(_patch_box(slide, x, y, size, patch_px), patch_px, patch_px))


def _patch_box(slide: SlideReader, x: int, y: int, size: int, patch_px: int) -> Box:
    box = Box(x, y, size, size * slide.aspect)
    whole = patch_px * 2 ** round(math.log2(size / patch_px))
    if slide.aspect == 1 and abs(size / whole - 1) <= _UNRESAMPLED_WITHIN and whole <= min(slide.width, slide.height):
        # Scanners miss 0.25 and 0.5 um by about 1 %. Resampling by that little blurs more than it corrects.
        margin = (whole - size) // 2
        left, top = min(max(x - margin, 0), slide.width - whole), min(max(y - margin, 0), slide.height - whole)
        if max(abs(left - x), abs(top - y)) <= abs(whole - size):
            box = Box(left, top, whole, whole)
    return box


def read_patches(
    slide: SlideReader,
    plan: Mapping[int, NDArray[np.int32]],
    patch_px: int,
    batch_size: int,
    threads: int | None = None,
) -> Iterator[PatchBatch]:
    """Batches of the magnifications in turn as they fill. A patch on a corrupt tile is in none of them."""
    waiting: dict[int, list[tuple[int, Pixels]]] = defaultdict(list)
    for patch, pixels in _read_ahead(slide, neighbourhoods(plan, patch_px), patch_px, threads or default_threads()):
        waiting[patch.magnification].append((patch.row, pixels))
        if len(waiting[patch.magnification]) == batch_size:
            yield _batch(patch.magnification, waiting.pop(patch.magnification))
    for magnification, rest in waiting.items():
        yield _batch(magnification, rest)


def _batch(magnification: int, patches: list[tuple[int, Pixels]]) -> PatchBatch:
    rows, pixels = zip(*patches, strict=True)
    return PatchBatch(magnification, np.array(rows, np.intp), np.stack(pixels))


def neighbourhoods(plan: Mapping[int, NDArray[np.int32]], patch_px: int) -> list[list[PlannedPatch]]:
    """Patches near enough to share tiles, finest first: a tile decoded at full size also serves the coarser patches."""
    patches = sorted(
        PlannedPatch(size, magnification, row, x, y)
        for magnification, rows in plan.items()
        for row, (x, y, size) in enumerate(rows.tolist())
    )
    if not patches:
        return []
    largest = patches[-1]
    side = max(largest.size, patches[0].size * max(1, _GROUP_SIDE_PATCHES * 256 // patch_px // 4 * 4))
    groups: dict[tuple[int, int], list[PlannedPatch]] = defaultdict(list)
    for patch in patches:
        centre_x, centre_y = patch.x + patch.size // 2, patch.y + patch.size // 2
        groups[(centre_y - largest.y) // side, (centre_x - largest.x) // side].append(patch)
    return [groups[key] for key in sorted(groups)]


def _read_ahead(
    slide: SlideReader, groups: list[list[PlannedPatch]], patch_px: int, threads: int
) -> Iterator[tuple[PlannedPatch, Pixels]]:
    def read(group: list[PlannedPatch]) -> list[tuple[PlannedPatch, Pixels]]:
        cache, found = TileCache(), []
        for patch in group:
            box = _patch_box(slide, patch.x, patch.y, patch.size, patch_px)
            try:
                found.append((patch, with_white_background(slide.read(box, patch_px, patch_px, cache))))
            except CorruptTile:
                continue
        return found

    most_patches = _READ_AHEAD_BYTES // (3 * patch_px**2)
    pending: deque[tuple[int, Future[list[tuple[PlannedPatch, Pixels]]]]] = deque()
    pending_patches = 0
    executor = ThreadPoolExecutor(threads, thread_name_prefix="patches")
    try:
        for group in groups:
            while pending and pending_patches + len(group) > most_patches:
                count, oldest = pending.popleft()
                pending_patches -= count
                yield from oldest.result()
            pending.append((len(group), executor.submit(read, group)))
            pending_patches += len(group)
        while pending:
            yield from pending.popleft()[1].result()
    finally:
        executor.shutdown(cancel_futures=True)
