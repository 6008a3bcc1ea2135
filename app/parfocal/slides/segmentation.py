"""Tell tissue from glass, ink and other artefacts on an overview, by colour and texture."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from parfocal.slides.pyramid import Mask, Pixels


@dataclass(frozen=True)
class Segmentation:
    tissue: Mask
    left_out: dict[str, Mask] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def is_brightfield(overview: Pixels) -> bool:
    """Black may be unscanned canvas, so the question is whether what was scanned lets light through."""
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    scanned = grey.size - cv2.countNonZero(cv2.inRange(overview, (0, 0, 0), (12, 12, 12)))
    lit = cv2.countNonZero(cv2.inRange(overview, (90, 90, 90), (255, 255, 255)))
    return bool(np.mean(grey < 60) < 0.5 or lit > 0.3 * scanned)


def looks_stained(pixels: Pixels) -> Mask:
    return np.asarray(pixels.min(axis=2) < 215)


def touching(areas: Mask, seeds: Mask) -> Mask:
    """The connected parts of `areas` that overlap or border on `seeds`."""
    if not areas.any():
        return areas
    count, labels = cv2.connectedComponents(areas.view(np.uint8))
    is_kept = np.zeros(count, bool)
    is_kept[labels[cv2.dilate(seeds.view(np.uint8), np.ones((7, 7), np.uint8)) > 0]] = True
    is_kept[0] = False
    return np.asarray(is_kept[labels])


def segment_tissue(overview: Pixels, mpp: float) -> Segmentation:
    saturation = cv2.cvtColor(cv2.blur(overview, (3, 3)), cv2.COLOR_RGB2HSV)[..., 1]
    return Segmentation(saturation > 30)
