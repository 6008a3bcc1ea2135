"""Seeded slides that look like H&E, for the demo archive and for tests. They depict no real tissue."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
import tifffile
from numpy.typing import NDArray

from parfocal.errors import InvalidInput
from parfocal.slides.pyramid import Pixels

SVS_TILE_PX = 240
_Field = NDArray[np.floating[Any]]


class _CellType(NamedTuple):
    length_um: float
    width_um: float
    spacing_um: float
    chromatin: int
    cytoplasm: tuple[int, int]
    """Its haematoxylin and eosin."""


_CELLS = {
    "small": _CellType(3.1, 2.7, 7.0, 215, (62, 62)),
    "large": _CellType(6.0, 4.7, 16.0, 150, (34, 128)),
    "spindle": _CellType(7.5, 1.9, 10.5, 185, (44, 98)),
}
ARCHITECTURES = ("glands", "nests", "cords")
KINDS = tuple(f"{cells}-cell {architecture}" for architecture in ARCHITECTURES for cells in _CELLS)
"""The cells tell kinds apart at 20x, and their arrangement at 5x."""

_LAYOUT_MPP = 2.0
_HAEMATOXYLIN_ABSORBANCE = np.array([1.55, 1.95, 0.78])
_EOSIN_ABSORBANCE = np.array([0.13, 1.22, 0.55])
_GLASS = np.array([244, 243, 245])


def write_synthetic_slide(
    path: Path, seed: int, kind: str | int | None = None, size_px: int | tuple[int, int] = 2048, mpp: float = 0.5
) -> Path:
    """`kind` is one of KINDS or an index into them, and follows from the seed if left out."""
    write_svs(path, synthetic_image(seed, kind, size_px, mpp), mpp)
    return path


def write_svs(path: Path, pixels: Pixels, mpp: float | None, downsamples: Sequence[int] = (1, 4, 16)) -> None:
    scale = f"|MPP = {mpp}" if mpp else ""
    height, width = pixels.shape[:2]
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            size = max(width // downsample, 1), max(height // downsample, 1)
            level = cv2.resize(
                pixels[: size[1] * downsample, : size[0] * downsample], size, interpolation=cv2.INTER_AREA
            )
            tiff.write(
                iter(jpeg_tiles(level)),
                shape=level.shape,
                dtype=np.uint8,
                tile=(SVS_TILE_PX, SVS_TILE_PX),
                compression="jpeg",
                description=f"Aperio Image Library\n{size[0]}x{size[1]}{scale}",
                metadata=None,
            )


def jpeg_tiles(pixels: Pixels, tile_px: int = SVS_TILE_PX) -> list[bytes]:
    height, width = pixels.shape[:2]
    padded = cv2.copyMakeBorder(pixels, 0, -height % tile_px, 0, -width % tile_px, cv2.BORDER_REPLICATE)
    return [
        simplejpeg.encode_jpeg(padded[y : y + tile_px, x : x + tile_px].copy(), 80, colorsubsampling="420")
        for y in range(0, height, tile_px)
        for x in range(0, width, tile_px)
    ]


def synthetic_image(
    seed: int, kind: str | int | None = None, size_px: int | tuple[int, int] = 2048, mpp: float = 0.5
) -> Pixels:
    """`size_px` is a side, or a width and a height."""
    if not isinstance(kind, str):
        kind = KINDS[(seed if kind is None else kind) % len(KINDS)]
    if kind not in KINDS:
        raise InvalidInput("unknown_kind", f"Choose one of these kinds: {', '.join(KINDS)}.")
    cell_name, architecture = kind.split("-cell ")
    cells, random = _CELLS[cell_name], np.random.default_rng([seed, KINDS.index(kind)])
    size = (size_px, size_px) if isinstance(size_px, int) else size_px
    layout = _Layout(random, size, mpp, architecture)

    def enlarged(field: _Field) -> Pixels:
        return np.asarray(cv2.resize(field.clip(0, 255).astype(np.uint8), size, interpolation=cv2.INTER_LINEAR))

    fibres = np.sin(layout.flow * 95 + layout.noise(14) * 2.2) * (0.6 + 0.3 * layout.noise(40))
    stroma = (108 + 40 * fibres + 15 * layout.noise(160)) * _step(layout.noise(22) + fibres + 2.1, 0.6)
    mottle = 1 + 0.13 * layout.noise(7) + 0.08 * layout.noise(120)
    haematoxylin = enlarged(layout.stroma * stroma * 0.11 + layout.epithelium * cells.cytoplasm[0] * mottle)
    eosin = enlarged(layout.stroma * stroma + layout.epithelium * cells.cytoplasm[1] * mottle + layout.secretion * 34)
    _draw_nuclei(haematoxylin, layout, layout.epithelium, layout.epithelium_angle, cells)
    _draw_nuclei(
        haematoxylin, layout, layout.stroma * 0.8, _angle(layout.flow) + 90, _CellType(5.5, 1.5, 26, 175, (0, 0))
    )
    infiltrate = layout.stroma * _step(layout.noise(260) - 1.3, 1.2) * 0.7
    _draw_nuclei(haematoxylin, layout, infiltrate, layout.flow, _CellType(2.5, 2.3, 7.5, 235, (0, 0)))
    light = [
        _transmitted(random, stain, absorbance, mpp, glass)
        for stain, absorbance, glass in (
            (haematoxylin, _HAEMATOXYLIN_ABSORBANCE, _GLASS),
            (eosin, _EOSIN_ABSORBANCE, np.full(3, 255)),
        )
    ]
    return np.asarray(cv2.multiply(light[0], light[1], scale=1 / 255))


class _Layout:
    """Where the section, its epithelium and its stroma lie, as smooth fields of at most 2 um per pixel."""

    def __init__(self, random: np.random.Generator, size: tuple[int, int], mpp: float, architecture: str) -> None:
        self.random, self.image_mpp, self.mpp = random, mpp, max(_LAYOUT_MPP, mpp)
        self.size = width, height = tuple(max(round(side * mpp / self.mpp), 2) for side in size)
        extent_um = min(width, height) * self.mpp
        across, down = np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32)
        # A small slide is nearly filled, so that it yields patches; a large one gets a section's outline.
        is_large = extent_um > 1500
        power = 2.4 if is_large else 6
        radius = (np.abs(across) ** power + np.abs(down)[:, None] ** power) ** (1 / power)
        outline = (0.84 if is_large else 0.97) - radius + (0.042 if is_large else 0.015) * self.noise(extent_um / 3)
        section = _step(outline * extent_um / 2 + 6 * self.noise(70), 4)
        self.flow = self.noise(420) + 0.12 * self.noise(110)
        capsule = _step(outline * extent_um / 2 - 0.015 * extent_um, 12)
        if is_large:
            capsule *= _step(np.abs(self.noise(1300) + 0.1 * self.noise(200)) - 0.11, 0.02)
        lumen = np.zeros_like(section)
        if architecture == "cords":
            shape = np.sin(self.flow * 17 + self.noise(60) * 0.7)
            body = _step(shape + 0.25 * self.noise(90) + 0.15, 0.25) * capsule
        else:
            shape = wall = self._islands(135 if architecture == "glands" else 270)
            body = _step(wall - 5, 3) * capsule
            if architecture == "glands":
                lumen = _step(wall - 30 + 2.5 * self.noise(14), 3) * _step(capsule - 0.9, 0.1)
        self.epithelium = section * body * (1 - lumen)
        self.stroma = section * (1 - body)
        self.secretion = section * lumen * _step(self.noise(90) - 0.5, 0.6)
        self.epithelium_angle = _angle(shape) + (0 if architecture == "glands" else 90)

    def noise(self, wavelength_um: float) -> _Field:
        """Smooth, with a standard deviation near 1."""
        width, height = (int(side * self.mpp / max(wavelength_um, self.mpp) * 1.5) + 3 for side in self.size)
        coarse = self.random.standard_normal((height, width), np.float32)
        return np.asarray(cv2.resize(coarse, self.size, interpolation=cv2.INTER_CUBIC))

    def _islands(self, spacing_um: float) -> _Field:
        """Rounded, irregular islands: the depth inside them in micrometres."""
        width, height = self.size
        pitch = spacing_um / self.mpp
        grid = np.mgrid[0 : height + pitch : pitch, 0 : width + pitch : pitch].reshape(2, -1)
        seeds = (grid + self.random.uniform(-0.48, 0.48, grid.shape) * pitch).astype(int)
        empty = np.ones((height, width), np.uint8)
        empty[seeds[0].clip(0, height - 1), seeds[1].clip(0, width - 1)] = 0
        _, labels = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5)
        inside = (np.diff(labels, axis=0, prepend=labels[:1]) == 0) & (np.diff(labels, prepend=labels[:, :1]) == 0)
        depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 5).clip(0, pitch)
        rows, columns = np.indices((height, width), np.float32)
        bent = [axis + self.noise(spacing_um * 1.5) * pitch * 0.13 for axis in (columns, rows)]
        depth = cv2.remap(depth, bent[0], bent[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        depth = cv2.stackBlur(depth, (int(pitch * 0.13) * 2 + 1,) * 2) * self.mpp
        return np.asarray(depth - spacing_um * (0.035 + 0.012 * self.noise(spacing_um * 3)))


def _step(field: _Field, softness: float) -> _Field:
    return np.clip(field / softness + 0.5, 0, 1)


def _angle(field: _Field) -> _Field:
    return np.asarray(np.degrees(np.arctan2(*np.gradient(field))))


def _draw_nuclei(stain: Pixels, layout: _Layout, density: _Field, angles: _Field, cells: _CellType) -> None:
    random, mpp = layout.random, layout.image_mpp
    pitch = max(cells.spacing_um / mpp, 3)
    grid = np.mgrid[0 : stain.shape[0] : pitch, 0 : stain.shape[1] : pitch].reshape(2, -1)
    points = grid + random.normal(0, 0.23 * pitch, grid.shape)
    at = tuple((points[axis] * mpp / layout.mpp).astype(int).clip(0, density.shape[axis] - 1) for axis in (0, 1))
    kept = random.random(points.shape[1]) < density[at] * 0.93
    count = np.count_nonzero(kept)
    # OpenCV draws at a sixteenth of a pixel.
    centres = (points[::-1, kept].T * 16).astype(int).tolist()
    axes = (random.lognormal(0, 0.14, (count, 2)) * (cells.length_um, cells.width_um) / mpp * 16).astype(int).tolist()
    turns = (angles[at][kept] + random.normal(0, 16, count)).tolist()
    shades = (cells.chromatin * random.normal(0.9, 0.12, count)).clip(0, 255).tolist()
    is_vesicular = cells.width_um > 4
    for centre, (length, width), turn, shade in zip(centres, axes, turns, shades, strict=True):
        cv2.ellipse(stain, centre, (length, width), turn, 0, 360, shade, -1, cv2.LINE_8, 4)
        if is_vesicular:
            cv2.ellipse(stain, centre, (length * 4 // 5, width * 3 // 4), turn, 0, 360, shade * 0.66, -1, cv2.LINE_8, 4)
            cv2.circle(stain, (centre[0] + width // 5, centre[1]), width // 4, 225, -1, cv2.LINE_8, 4)


def _transmitted(
    random: np.random.Generator, stain: Pixels, absorbance: NDArray[np.float64], mpp: float, light: NDArray[np.int64]
) -> Pixels:
    """The light that passes one stain, with grain, the softness of a lens and this slide's own strength of stain."""
    grain = cv2.GaussianBlur(random.normal(128, 44, (509, 509)), (0, 0), max(0.45 / mpp, 0.5)).clip(0, 255)
    height, width = stain.shape
    grain = np.tile(grain.astype(np.uint8), (height // 509 + 1, width // 509 + 1))[:height, :width]
    amount = cv2.GaussianBlur(cv2.multiply(stain, grain, scale=1 / 128), (0, 0), max(0.3 / mpp, 0.4))
    strength = absorbance * random.uniform(0.93, 1.07)
    table = (light * np.exp(-np.arange(256)[:, None] / 255 * strength)).astype(np.uint8)
    return np.asarray(cv2.LUT(cv2.cvtColor(amount, cv2.COLOR_GRAY2RGB), table[None]))
