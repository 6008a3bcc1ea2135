"""Tiled TIFF read tile by tile: the fast path for JPEG, and the only one for OME-TIFF and WebP."""

import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from parfocal.slides.pyramid import WHITE, CorruptTile, Level, Pixels, TileCache, Window, true_downsample
from parfocal.slides.tiff_layout import find_levels, read_header

_MOST_BYTES_PER_PIXEL = 16
_START_OF_IMAGE = b"\xff\xd8"
# Aperio stores plain RGB in its JPEGs and says so only in the TIFF. Adobe's marker tells the decoder.
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class TiffPyramid:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        try:
            # Format detection stays off: it would follow OME-XML into other files.
            tiff = TiffFile(self._file, is_ome=False, is_shaped=False)
            planes_by_level = find_levels(tiff)
            base = planes_by_level[0][0]
            self.header = read_header(tiff, base)
            self._tiles = [_Tiles(planes, base) for planes in planes_by_level]
        except BaseException:
            self._file.close()
            raise
        self.levels = [tiles.level for tiles in self._tiles]

    @property
    def is_complete_jpeg(self) -> bool:
        return all(tiles.is_jpeg and all(tiles.page.databytecounts) for tiles in self._tiles)

    def read(self, window: Window, cache: TileCache | None) -> Pixels:
        index, reduction, x, y, width, height = window
        level = self.levels[index]
        tile_width, tile_height = level.tile_width // reduction, level.tile_height // reduction
        left, right = max(x, 0), min(x + width, -(-level.width // reduction))
        top, bottom = max(y, 0), min(y + height, -(-level.height // reduction))
        pixels = np.empty((height, width, 3), np.uint8)
        if (right - left, bottom - top) != (width, height):
            pixels.fill(WHITE)
        if right <= left or bottom <= top:
            return pixels
        for row in range(top // tile_height, (bottom - 1) // tile_height + 1):
            tile_y = row * tile_height
            y0, y1 = max(top, tile_y), min(bottom, tile_y + tile_height)
            for column in range(left // tile_width, (right - 1) // tile_width + 1):
                tile_x = column * tile_width
                x0, x1 = max(left, tile_x), min(right, tile_x + tile_width)
                tile = self._tile((index, column, row), reduction, cache)
                pixels[y0 - y : y1 - y, x0 - x : x1 - x] = tile[y0 - tile_y : y1 - tile_y, x0 - tile_x : x1 - tile_x]
        return pixels

    def close(self) -> None:
        self._file.close()

    def _tile(self, key: tuple[int, int, int], reduction: int, cache: TileCache | None) -> Pixels:
        if cache is None:
            return self._tiles[key[0]].decode(self._file.fileno(), key[1], key[2], reduction)
        if key not in cache or cache[key][0] > reduction:
            cache[key] = reduction, self._tile(key, reduction, None)
        known_reduction, tile = cache[key]
        while known_reduction < reduction:
            tile = cv2.resize(tile, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            known_reduction *= 2
        return tile


class _Tiles:
    """One level's tiles. Colours may be interleaved, in planes of one page, or on a page each."""

    def __init__(self, pages: Sequence[TiffPage], base: TiffPage) -> None:
        self.page = page = pages[0]
        size, base_size = (page.imagewidth, page.imagelength), (base.imagewidth, base.imagelength)
        self._columns = -(-page.imagewidth // page.tilewidth)
        count = self._columns * -(-page.imagelength // page.tilelength)
        planes = page.shaped[0]
        if any(min(len(each.dataoffsets), len(each.databytecounts)) < count * planes for each in pages):
            raise ValueError("its list of tiles is incomplete")
        # Asking for the decoder here keeps its lazy set-up, which reads the file, out of the reading threads.
        self._planes = [(each, each.decode, plane * count) for each in pages for plane in range(planes)]
        self.is_jpeg = page.compression == COMPRESSION.JPEG and page.shaped[-1] == 3 and page.bitspersample == 8
        is_rgb_coded = page.photometric == PHOTOMETRIC.RGB
        self._jpeg = _JpegDecoder(page.tilewidth, page.tilelength, page.jpegtables, is_rgb_coded)
        self._most_bytes = page.tilewidth * page.tilelength * _MOST_BYTES_PER_PIXEL + 2**20
        factors = (1, 2, 4, 8) if self.is_jpeg else (1,)
        self.level = Level(
            *size,
            true_downsample((base_size[0] / size[0] + base_size[1] / size[1]) / 2, base_size, size),
            page.tilewidth,
            page.tilelength,
            tuple(factor for factor in factors if page.tilewidth % factor == page.tilelength % factor == 0),
        )

    def decode(self, descriptor: int, column: int, row: int, reduction: int) -> Pixels:
        index = row * self._columns + column
        height, width = self.level.tile_height // reduction, self.level.tile_width // reduction
        if not self.page.databytecounts[index]:
            return np.full((height, width, 3), WHITE, np.uint8)
        try:
            if self.is_jpeg:
                tile = self._jpeg.decode(self._bytes(descriptor, self.page, index), reduction)
            else:
                tile = self._decode_any(descriptor, index)
        except (ValueError, RuntimeError, IndexError) as error:
            raise CorruptTile from error
        if tile.shape[:2] == (height, width):
            return tile
        # Some writers cut the tiles along the right and bottom edges short.
        missing_rows, missing_columns = height - tile.shape[0], width - tile.shape[1]
        if min(missing_rows, missing_columns) < 0:
            raise CorruptTile
        return np.pad(tile, ((0, missing_rows), (0, missing_columns), (0, 0)), constant_values=WHITE)

    def _bytes(self, descriptor: int, page: TiffPage, index: int) -> bytes:
        size, offset = page.databytecounts[index], page.dataoffsets[index]
        if size > self._most_bytes or offset >= 2**62 or len(data := os.pread(descriptor, size, offset)) < size:
            raise CorruptTile
        return data

    def _decode_any(self, descriptor: int, index: int) -> Pixels:
        planes = []
        for page, decode, first in self._planes:
            plane = decode(self._bytes(descriptor, page, first + index), first + index, jpegtables=page.jpegtables)[0]
            if plane is None:
                raise CorruptTile
            planes.append(plane[0])
        samples = np.concatenate(planes, axis=2) if len(planes) > 1 else planes[0]
        tile: Pixels = (samples >> (self.page.bitspersample - 8)).astype(np.uint8, copy=False)
        if tile.shape[2] == 3:
            return tile
        colour, alpha = tile[..., :3].astype(np.uint16), tile[..., 3:4]
        is_premultiplied = self.page.extrasamples[:1] == (1,)
        covered = colour if is_premultiplied else colour * alpha // 255
        return np.minimum(covered + (255 - alpha), 255).astype(np.uint8)


class _JpegDecoder:
    """libjpeg-turbo, which shrinks a tile in the transform. Raises ValueError for a damaged one."""

    def __init__(self, width: int, height: int, tables: bytes | None, is_rgb_coded: bool) -> None:
        self._width, self._height = width, height
        self._start = _START_OF_IMAGE + (_ADOBE_RGB_MARKER if is_rgb_coded else b"") + (tables or b"")[2:-2]

    def decode(self, data: bytes, reduction: int) -> Pixels:
        if not data.startswith(_START_OF_IMAGE):
            raise ValueError("not a JPEG")
        stream = self._start + data[2:]
        height, width, *_ = simplejpeg.decode_jpeg_header(stream)
        if height > self._height or width > self._width:
            raise ValueError("larger than a tile")
        tile: Pixels = simplejpeg.decode_jpeg(
            stream, min_height=-(-height // reduction), min_width=-(-width // reduction)
        )
        return tile
