"""Find pen marks and margin dyes by the colours that haematoxylin, eosin and DAB cannot make."""

import cv2
import numpy as np

from parfocal.slides.morphology import closed, grown, opened, parts
from parfocal.slides.pyramid import Mask, Pixels

_REACH_STEPS = 5


def find_ink(balanced: Pixels, grainy: Mask, least_area_px: float) -> tuple[Mask, list[str]]:
    """`balanced` shows glass as neutral; `grainy` is where it has the texture of tissue."""
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(cv2.blur(balanced, (3, 3))))
    brightest = np.maximum(np.maximum(red, green), blue)
    greenish = (green - red > 5) & (green > blue + 3) & (red < 220)
    navy = (7 * red < 3 * blue) & (8 * green > 7 * red)
    cool = (green - red > 14) | greenish | navy
    # Eosin lets through much more blue than red ink does, and DAB more green.
    is_not_brown = (red > 150) | (blue >= green)
    scarlet = (red > 2 * green + 15) & (4 * (blue - green) < red - green) & is_not_brown
    amber = (red > 190) & (green > blue) & (2 * blue < red)
    black = (brightest < 75) & (2 * red < 3 * blue + 20)
    notes = []
    cool_grain = np.count_nonzero(cool & grainy)
    if cool_grain > max(0.7 * np.count_nonzero(cool), 0.25 * np.count_nonzero(grainy)):
        cool &= ~closed(grainy, 5)
        notes.append("Blue or green is widespread and textured, so it was taken for a stain and not for ink.")
    ink = parts(closed(opened(cool | scarlet | amber | black, 3), 5), least_area_px)
    if ink.any():
        # Where a stroke runs thin over tissue its colour is ambiguous, so it counts only beside certain ink.
        reddish = (2 * red > 3 * green) & (5 * (blue - green) < 2 * (red - green)) & is_not_brown
        dusky = (brightest < 130) & (blue < red + 12) & (blue >= green)
        possible = opened(reddish | dusky, 3)
        for _ in range(_REACH_STEPS):
            ink = ink | grown(ink, 7) & possible
    return grown(ink, 7), notes
