"""Deep Zoom tiles of a 40x slide as JPEG, beside openslide-python's DeepZoomGenerator."""

import io
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import openslide
from openslide.deepzoom import DeepZoomGenerator

from benchmarks.reading import large_slide
from benchmarks.report import arguments, table, verdict
from parfocal.slides.deepzoom import JPEG_QUALITY, DeepZoom, tile_jpeg
from parfocal.slides.pool import SlidePool

TARGET = 2.0
VIEW_TILES = (6, 4)
Tile = tuple[int, int, int]


def views(zoom: DeepZoom, level: int, count: int) -> Iterator[Tile]:
    """The tiles of screens at seeded places on the tissue."""
    side = zoom.width // (zoom.tile_px * 2 ** (zoom.max_level - level))
    for centre in np.random.default_rng(level).uniform(0.3, 0.7, (count, 2)):
        left, top = (centre * side - np.divide(VIEW_TILES, 2)).astype(int).clip(0).tolist()
        for row in range(top, min(top + VIEW_TILES[1], side)):
            yield from ((level, column, row) for column in range(left, min(left + VIEW_TILES[0], side)))


def own_rate(path: Path, tiles: list[Tile]) -> float:
    pool = SlidePool()
    with pool.open(path):
        started = time.process_time()
    for tile in tiles:
        with pool.open(path) as slide:
            tile_jpeg(slide, *tile)
    seconds = time.process_time() - started
    pool.close()
    return len(tiles) / seconds


def peer_rate(path: Path, tiles: list[Tile], tile_px: int) -> float:
    with openslide.OpenSlide(path) as slide:
        generator = DeepZoomGenerator(slide, tile_px, overlap=0)
        started = time.process_time()
        for level, column, row in tiles:
            generator.get_tile(level, (column, row)).save(io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        return len(tiles) / (time.process_time() - started)


def main() -> None:
    options = arguments(__doc__).parse_args()
    path = large_slide("40x", options.quick)
    if options.prepare:
        return
    with SlidePool().open(path) as slide:
        zoom = DeepZoom.of(slide)
    rows, ratios = [], []
    for steps in range(6):
        tiles = list(dict.fromkeys(views(zoom, zoom.max_level - steps, 1 if options.quick else 3)))
        rounds = [(own_rate(path, tiles), peer_rate(path, tiles, zoom.tile_px)) for _ in range(2)]
        own, peer = np.max(rounds, axis=0)
        ratios.append(own / peer)
        rows.append([f"{40 / 2**steps:g}x", f"{peer:.0f}", f"{own:.0f}", f"{own / peer:.1f}x", ""])
    mean = geometric_mean(ratios)
    rows.append(["geometric mean", "", "", f"{mean:.1f}x", f"{TARGET:g}x {verdict(mean >= TARGET)}"])
    headings = ["Zoom", "DeepZoomGenerator", "Parfocal", "Ratio", "Target"]
    table(f"Tiles of {zoom.tile_px} px per CPU-second, with the same grid and JPEG quality", headings, rows)


if __name__ == "__main__":
    main()
