"""OpenCV's shape operations, on boolean masks."""

import cv2
import numpy as np

from parfocal.slides.pyramid import Mask


def grown(mask: Mask, diameter_px: int) -> Mask:
    return _with_disc(mask, cv2.MORPH_DILATE, diameter_px)


def opened(mask: Mask, diameter_px: int) -> Mask:
    return _with_disc(mask, cv2.MORPH_OPEN, diameter_px)


def closed(mask: Mask, diameter_px: int) -> Mask:
    return _with_disc(mask, cv2.MORPH_CLOSE, diameter_px)


def large(mask: Mask, least_area_px: float) -> Mask:
    """The connected parts of at least this area."""
    if not mask.any():
        return mask
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    # Counting every fourth pixel is exact enough, and much quicker than OpenCV's statistics.
    areas = 4 * np.bincount(labels[::2, ::2].ravel(), minlength=count)
    return np.asarray((areas >= least_area_px).take(labels) & mask)


def holding(mask: Mask, seeds: Mask) -> Mask:
    """The connected parts that overlap `seeds`."""
    if not mask.any():
        return mask
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    is_kept = np.zeros(count, bool)
    is_kept[labels[seeds]] = True
    return np.asarray(is_kept.take(labels) & mask)


def _with_disc(mask: Mask, operation: int, diameter_px: int) -> Mask:
    if not mask.any():
        return mask
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter_px, diameter_px))
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), operation, disc).view(bool))
