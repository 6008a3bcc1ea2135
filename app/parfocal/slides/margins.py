"""Where the scan begins inside a canvas padded with black or with nothing, which the file need not state."""

import cv2
import numpy as np

from parfocal.slides.pyramid import Box, CorruptTile, Pixels
from parfocal.slides.reader import SlideReader

_LEAST_EDGE_PX = 24
_STEP_GREYS = 5
_RINGING_PX = 36


def scan_origin(slide: SlideReader, overview: Pixels) -> tuple[int, int]:
    """In level-0 pixels. Patches are laid out from here, so that padding does not move them."""
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    if _STEP_GREYS < grey[0, 0] < 254:
        return int(slide.bounds.x), int(slide.bounds.y)
    contrast = grey if grey[0, 0] < 128 else 255 - grey
    return _edge(slide, contrast, axis=0), _edge(slide, contrast.T, axis=1)


def _edge(slide: SlideReader, contrast: Pixels, axis: int) -> int:
    """The first scanned x (axis 0) or y (axis 1). `contrast` with the padding has that axis along its rows."""
    start, extent = slide.bounds[axis::2]
    side_start, side_extent = slide.bounds[1 - axis :: 2]
    step, side_step = extent / contrast.shape[1], side_extent / contrast.shape[0]
    begins = int(np.argmax(contrast.max(axis=0) > _STEP_GREYS))
    totals = contrast[:, : begins + _RINGING_PX].sum(axis=0, dtype=np.int64)
    if len(totals) < 3:
        return int(start)
    rises = totals[2:] - totals[:-2]
    outside = int(rises.argmax())
    along = np.flatnonzero(contrast[:, outside + 2] > _STEP_GREYS)
    # A scan's edge is straight and so rises at once, whereas tissue on pure white glass widens gradually.
    if len(along) < _LEAST_EDGE_PX or totals[outside] > 0.3 * totals[outside + 2]:
        return int(start)
    low, side = int(start + max(outside - 1, 0) * step), int(side_start + along[len(along) // 2 - 8] * side_step)
    length, breadth = round(6 * step), round(16 * side_step)
    strip = Box(low, side, length, breadth) if axis == 0 else Box(side, low, breadth, length)
    try:
        profile = slide.read(strip, int(strip.width), int(strip.height)).mean(axis=(axis, 2))
    except CorruptTile:
        return int(start)
    change = np.abs(profile - profile[0])
    return low + int(np.argmax(change > np.quantile(change[-length // 4 :], 0.1) / 2))
