"""Where the scan begins inside a canvas padded with black or with nothing, which the file need not state."""

import cv2
import numpy as np

from parfocal.slides.pyramid import Box, CorruptTile, Mask, Pixels
from parfocal.slides.reader import Slide

_LEAST_EDGE_PX = 24
_PADDING = ((0, 12), (254, 255))


def scan_origin(slide: Slide, overview: Pixels) -> tuple[int, int]:
    """In level-0 pixels. Patches are laid out from here, so that padding does not move them."""
    for darkest, lightest in _PADDING:
        scanned = cv2.inRange(overview, (darkest,) * 3, (lightest,) * 3) == 0
        if not scanned[0, 0]:
            return _edge(slide, scanned, axis=0), _edge(slide, scanned.T, axis=1)
    return int(slide.bounds.x), int(slide.bounds.y)


def _edge(slide: Slide, scanned: Mask, axis: int) -> int:
    """The first scanned x (axis 0) or y (axis 1). `scanned` has that axis along its rows."""
    start, extent = slide.bounds[axis::2]
    side_start, side_extent = slide.bounds[1 - axis :: 2]
    step, side_step = extent / scanned.shape[1], side_extent / scanned.shape[0]
    counts = scanned.sum(axis=0)
    first = int(np.argmax(counts >= _LEAST_EDGE_PX))
    # A scan's edge is straight, whereas tissue on pure white glass widens gradually.
    if first == 0 or counts[: max(first - 2, 0)].any() or counts[first + 2 : first + 12].std() > 1:
        return int(start)
    along = np.flatnonzero(scanned[:, min(first + 2, len(counts) - 1)])
    if not along.size:
        return int(start)
    low, side = int(start + max(first - 2, 0) * step), int(side_start + along[len(along) // 2] * side_step)
    length, breadth = round(5 * step), round(4 * side_step)
    strip = Box(low, side, length, breadth) if axis == 0 else Box(side, low, breadth, length)
    try:
        profile = slide.read(strip, int(strip.width), int(strip.height)).mean(axis=(axis, 2))
    except CorruptTile:
        return int(start)
    change = np.abs(profile - profile[0])
    return low + int(np.argmax(change > np.quantile(change[-length // 4 :], 0.1) / 2))
