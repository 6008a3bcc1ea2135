"""The few patches that stand for a rectangle on a slide, or for a pasted picture."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from parfocal.errors import InvalidInput
from parfocal.slides.overview import read_preview, with_white_background
from parfocal.slides.pictures import open_picture
from parfocal.slides.plan import Plan, patch_sizes
from parfocal.slides.pyramid import Box, Pixels
from parfocal.slides.reader import SlideReader
from parfocal.slides.scale import MOST_ENLARGEMENT
from parfocal.slides.segmentation import looks_stained

_PREVIEW_PX = 256
_PREVIEW_SOURCE_PIXELS = 2**24
_MOST_CANDIDATES_PER_SIDE = 64
_LEAST_STAINED = 0.02


def plan_region(
    slide: SlideReader,
    x: int,
    y: int,
    width: int,
    height: int,
    magnifications: Iterable[int],
    patch_px: int,
    most: int = 4,
) -> Plan:
    """Up to `most` patches per magnification. One whose patch dwarfs the region is left out, unless all do."""
    slide.require_inside(x, y, width, height)
    sizes = patch_sizes(slide, list(magnifications), patch_px)
    sizes = {each: size for each, size in sizes.items() if size <= min(slide.width, slide.height / slide.aspect)}
    if not sizes:
        raise InvalidInput("invalid_region", "The slide is smaller than one patch. Choose a higher magnification.")
    # A region smaller than a patch is judged by the patch around it.
    smallest = min(sizes.values())
    seen_width, seen_height = max(width, smallest), max(height, smallest)
    seen = Box(x + (width - seen_width) / 2, y + (height - seen_height) / 2, seen_width, seen_height)
    preview = read_preview(slide, seen, *_preview_size(seen_width, seen_height, smallest), _PREVIEW_SOURCE_PIXELS)
    stained = _require_stained(preview, "region")
    plan: Plan = {}
    for magnification, size in sorted(sizes.items(), reverse=True):
        if size > 1.5 * math.sqrt(width * height / slide.aspect) and plan:
            break
        patch_height = round(size * slide.aspect)
        corners = _representatives(stained, (width, height), (size, patch_height), most) + np.array([x, y])
        corners = corners.clip(0, (slide.width - size, slide.height - patch_height))
        plan[magnification] = np.column_stack([corners, np.full(len(corners), size)]).astype(np.int32)
    return plan


def image_patches(
    data: bytes, magnification: float, magnifications: Iterable[int], patch_px: int, max_pixels: int, most: int = 4
) -> dict[int, Pixels]:
    """Up to `most` patches at each magnification that a PNG or JPEG taken at `magnification` can fill."""
    if not 0 < magnification <= 200:
        raise InvalidInput("invalid_magnification", "State the picture's magnification as a number such as 20.")
    wanted = sorted(magnifications, reverse=True)
    sizes = {
        each: round(patch_px * magnification / each) for each in wanted if each <= magnification * MOST_ENLARGEMENT
    }
    if not sizes:
        raise InvalidInput(
            "too_coarse", f"A {magnification:g}x picture is too coarse to compare at {wanted[-1]}x. Take it closer."
        )
    smallest = min(sizes.values())
    with open_picture(data, max_pixels, smallest, magnification) as picture:
        width, height = picture.width, picture.height
        preview = picture.read(Box(0, 0, width, height), *_preview_size(width, height, smallest))
        stained, patches = _require_stained(preview, "picture"), {}
        for each, wanted_size in sizes.items():
            # A crop of one patch may be a pixel or two short, by rounding.
            if wanted_size <= 1.02 * min(width, height):
                size = min(wanted_size, width, height)
                corners = _representatives(stained, (width, height), (size, size), most)
                crops = [picture.read(Box(x, y, size, size), patch_px, patch_px) for x, y in corners]
                patches[each] = np.stack([with_white_background(crop) for crop in crops])
    return patches


def _preview_size(width: int, height: int, patch_size: int) -> tuple[int, int]:
    downsample = max(patch_size / 28, width / _PREVIEW_PX, height / _PREVIEW_PX)
    return math.ceil(width / downsample), math.ceil(height / downsample)


def _require_stained(preview: Pixels, noun: str) -> NDArray[np.float32]:
    stained = looks_stained(preview).astype(np.float32)
    if np.count_nonzero(stained) < min(_LEAST_STAINED * stained.size, 16):
        raise InvalidInput("no_tissue", f"The {noun} shows no tissue. Choose one that does.")
    return stained


def _representatives(
    stained: NDArray[np.float32], extent: tuple[int, int], patch: tuple[int, int], most: int
) -> NDArray[np.int64]:
    """Top left corners of patches on tissue, spread over a rectangle. A patch larger than it is centred on it."""
    starts = []
    for side, size in zip(extent, patch, strict=True):
        count = min(max(round(side / size), 1), _MOST_CANDIDATES_PER_SIDE)
        centred = np.floor((np.arange(count) + 0.5) * side / count - size / 2).astype(np.int64)
        starts.append(centred.clip(0, side - size) if size <= side else centred)
    shares = cv2.resize(stained, (len(starts[0]), len(starts[1])), interpolation=cv2.INTER_AREA)
    rows, columns = np.nonzero(shares >= 0.7 * shares.max())
    return np.array(_spread(np.column_stack([starts[0][columns], starts[1][rows]]), most))


def _spread(points: NDArray[np.int64], count: int) -> list[NDArray[np.int64]]:
    """The middle point of each of `count` compact groups of about equal size."""
    if len(points) <= count:
        return list(points)
    if count == 1:
        return [points[np.square(points - points.mean(axis=0)).sum(axis=1).argmin()]]
    points = points[np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")]
    cut = len(points) * (count // 2) // count
    return _spread(points[:cut], count // 2) + _spread(points[cut:], count - count // 2)
