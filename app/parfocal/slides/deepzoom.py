"""Pictures for people: Deep Zoom tiles and any rectangle, as JPEG in sRGB."""

import io
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import simplejpeg
from PIL import Image, ImageCms

from parfocal.errors import InvalidInput, NotFound
from parfocal.slides.overview import read_preview
from parfocal.slides.pyramid import Box, Pixels
from parfocal.slides.reader import SlideReader

MOST_PICTURE_PX = 2048
JPEG_QUALITY = 85


@dataclass(frozen=True)
class DeepZoom:
    """Deep Zoom geometry over the whole canvas, so its full-size pixels are level-0 pixels. Tiles do not overlap."""

    width: int
    height: int
    tile_px: int

    @classmethod
    def of(cls, slide: SlideReader) -> Self:
        # Tiles of the file's own size decode each stored tile once.
        stored = slide.levels[0]
        is_usable = stored.tile_width == stored.tile_height and 200 <= stored.tile_width <= 512
        return cls(slide.width, slide.height, stored.tile_width if is_usable else 256)

    @property
    def max_level(self) -> int:
        return (max(self.width, self.height) - 1).bit_length()

    def dzi(self) -> str:
        return (
            '<?xml version="1.0" encoding="UTF-8"?><Image xmlns="http://schemas.microsoft.com/deepzoom/2008" '
            f'Format="jpeg" Overlap="0" TileSize="{self.tile_px}">'
            f'<Size Width="{self.width}" Height="{self.height}"/></Image>'
        )

    def tile(self, level: int, column: int, row: int) -> tuple[Box, int, int]:
        """A tile's rectangle on the slide, and its width and height as served."""
        if 0 <= level <= self.max_level and min(column, row) >= 0:
            downsample = 2 ** (self.max_level - level)
            span = self.tile_px * downsample
            width, height = min(span, self.width - column * span), min(span, self.height - row * span)
            if min(width, height) > 0:
                box = Box(column * span, row * span, width, height)
                return box, math.ceil(width / downsample), math.ceil(height / downsample)
        raise NotFound("no_such_tile", "The slide has no such tile.")


def tile_jpeg(slide: SlideReader, level: int, column: int, row: int) -> bytes:
    return display_jpeg(read_preview(slide, *DeepZoom.of(slide).tile(level, column, row)), slide.icc_profile)


def region_jpeg(slide: SlideReader, x: int, y: int, width: int, height: int, longest_px: int = 256) -> bytes:
    """A rectangle in its true proportions, with its longer side `longest_px` long."""
    slide.require_inside(x, y, width, height)
    if not 1 <= longest_px <= MOST_PICTURE_PX:
        raise InvalidInput("invalid_size", f"Ask for a picture of 1 to {MOST_PICTURE_PX} pixels a side.")
    zoom = longest_px / max(width, height / slide.aspect)
    size = max(round(width * zoom), 1), max(round(height / slide.aspect * zoom), 1)
    return display_jpeg(read_preview(slide, Box(x, y, width, height), *size), slide.icc_profile)


def display_jpeg(pixels: Pixels, icc_profile: bytes | None) -> bytes:
    if icc_profile and (transform := _to_srgb(icc_profile)):
        pixels = np.asarray(transform.apply(Image.fromarray(pixels)))
    encoded: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), JPEG_QUALITY, colorsubsampling="420")
    return encoded


@lru_cache(maxsize=8)
def _to_srgb(icc_profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Built once per scanner. None for a damaged profile, or for one that changes nothing."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(profile))
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent)
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    colours = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8, order="C")
    changes = np.asarray(transform.apply(Image.fromarray(colours))).astype(int) - colours
    return transform if np.abs(changes).max() > 1 else None
