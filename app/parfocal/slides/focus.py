"""Find out-of-focus tissue. An overview cannot show it, so small windows are read at 10x."""

from collections import deque

import cv2
import numpy as np

from parfocal.slides.pyramid import Box, CorruptTile, Mask, Pixels
from parfocal.slides.reader import Slide

_PROBE_PX = 64
_PROBE_MPP = 1.0
_CELL_UM = 112.0
_MOST_CELLS = 4000
_FIRST_PROBES = 64
_SHARP = 0.16
_LEAST_CONTRAST = 1.5


def sharpness(pixels: Pixels) -> float | None:
    """Fine detail as a share of coarser detail, which stain strength does not change. None for a featureless view."""
    green = pixels[..., 1].astype(np.float32)
    soft = cv2.GaussianBlur(green, (0, 0), 1)
    fine, coarse = cv2.norm(green, soft), cv2.norm(green, cv2.GaussianBlur(soft, (0, 0), 4))
    return float(fine / coarse) if coarse > _LEAST_CONTRAST * len(green) else None


def find_blur(slide: Slide, tissue: Mask, box: Box, mask_mpp: float) -> tuple[Mask, list[str]]:
    """Probes a spread of cells, then outlines each blurred area by probing its neighbours."""
    cell_px = max(round(_CELL_UM / mask_mpp), int(np.sqrt(np.count_nonzero(tissue) / _MOST_CELLS)), 1)
    height, width = tissue.shape
    grid = max(width // cell_px, 1), max(height // cell_px, 1)
    solid = cv2.resize(tissue.view(np.uint8) * np.uint8(255), grid, interpolation=cv2.INTER_AREA) > 127
    cells = [(row, column) for row, column in np.argwhere(solid).tolist()]
    side = _PROBE_PX * max(_PROBE_MPP / slide.mpp, 1)

    def probe(cell: tuple[int, int]) -> float | None:
        x = box.x + (cell[1] + 0.5) * box.width / grid[0] - side / 2
        y = box.y + (cell[0] + 0.5) * box.height / grid[1] - side * slide.aspect / 2
        try:
            return sharpness(slide.read(Box(x, y, side, side * slide.aspect), _PROBE_PX, _PROBE_PX))
        except CorruptTile:
            return None

    golden_order = np.argsort(np.arange(len(cells)) * 0.6180339887 % 1)
    probed = {cells[index]: probe(cells[index]) for index in golden_order[:_FIRST_PROBES]}
    measured = [value for value in probed.values() if value is not None]
    if not measured:
        return np.zeros_like(tissue), []
    best = float(np.quantile(measured, 0.9))
    if best < _SHARP:
        return np.zeros_like(tissue), ["The whole scan looks out of focus. It was indexed as it is; consider a rescan."]
    limit = min(_SHARP, best / 2)
    blurred = np.zeros(solid.shape, np.uint8)
    frontier = deque(cell for cell, value in probed.items() if value is not None and value < limit)
    while frontier:
        row, column = frontier.popleft()
        blurred[row, column] = 1
        for cell in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if cell not in probed and 0 <= cell[0] < grid[1] and 0 <= cell[1] < grid[0] and solid[cell]:
                probed[cell] = probe(cell)
                if (probed[cell] or 0) < limit:
                    frontier.append(cell)
    # A lone soft cell is more likely a smooth structure than a focusing fault.
    blurred[cv2.boxFilter(blurred, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT) < 3] = 0
    blurred |= cv2.dilate(blurred, np.ones((3, 3), np.uint8)) & ~solid
    return tissue & (cv2.resize(blurred, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0), []
