"""A PNG or JPEG as a slide of one level. It is held once, as decoded, and only small parts are ever copied."""

import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from parfocal.errors import InvalidInput, TooLarge
from parfocal.slides.pyramid import Header, Level, Pixels, TileCache, Window
from parfocal.slides.reader import SlideReader
from parfocal.slides.scale import mpp_at, resolve_scale

_PIXELS_AT_ONCE = 2**20
_ORIENTATIONS = {2: "x", 3: "xy", 4: "y", 5: "t", 6: "tx", 7: "txy", 8: "ty"}
"""By EXIF's number, what puts a picture upright: transposing it, and then flipping it along x or y."""


def open_picture(data: bytes, max_pixels: int, patch_px: int, magnification: float) -> SlideReader:
    """One that is smaller than a patch is mirrored to fill it, which keeps the scale as stretching would not."""
    # Opened by class, so that the limit is ours and not the one Pillow keeps in a global.
    opener = PngImagePlugin.PngImageFile if data.startswith(b"\x89PNG") else JpegImagePlugin.JpegImageFile
    try:
        image = opener(io.BytesIO(data))
        if image.width * image.height > max_pixels:
            raise TooLarge("too_large", f"The picture has more than {max_pixels:,} pixels. Crop it.")
        if min(image.size) < patch_px / 2:
            raise InvalidInput(
                "image_too_small",
                f"At {magnification:g}x a picture needs at least {math.ceil(patch_px / 2)} pixels a side, and is best "
                f"with {patch_px} or more. Take a larger one, or check the magnification.",
            )
        image.load()
        picture = _Picture(image, patch_px)
    except (OSError, SyntaxError, ValueError) as error:
        raise InvalidInput("unreadable_image", "The picture is not a whole PNG or JPEG. Save it as one.") from error
    return SlideReader(picture, picture.header, resolve_scale(picture.header, mpp_at(magnification), None))


class _Picture:
    header = Header("picture")

    def __init__(self, image: Image.Image, least_side_px: int) -> None:
        self._image, self._turns = image, _ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1), "")
        self._size = image.size[::-1] if "t" in self._turns else image.size
        width, height = (max(side, least_side_px) for side in self._size)
        self.levels = [Level(width, height, 1, width, height)]

    def read(self, window: Window, cache: TileCache | None) -> Pixels:
        columns, rows = self._stored(0, window.x, window.width), self._stored(1, window.y, window.height)
        pixels, step = np.empty((len(rows), len(columns), 3), np.uint8), max(1, _PIXELS_AT_ONCE // len(columns))
        for start in range(0, len(rows), step):
            strip = rows[start : start + step]
            is_transposed = "t" in self._turns
            part = self._taken(strip, columns).swapaxes(0, 1) if is_transposed else self._taken(columns, strip)
            pixels[start : start + step] = part
        return pixels

    def close(self) -> None:
        self._image.close()

    def _stored(self, axis: int, start: int, count: int) -> NDArray[np.intp]:
        """Where these columns (axis 0) or rows of the upright, mirrored picture lie before it is flipped."""
        side, places = self._size[axis], np.arange(start, start + count)
        places = np.where(places < side, places, 2 * side - 1 - places)
        return side - 1 - places if "xy"[axis] in self._turns else places

    def _taken(self, columns: NDArray[np.intp], rows: NDArray[np.intp]) -> Pixels:
        left, top = int(columns.min()), int(rows.min())
        part = self._image.crop((left, top, int(columns.max()) + 1, int(rows.max()) + 1))
        if part.mode.startswith("I"):  # 16-bit grey, which Pillow would clip instead of scaling.
            part = Image.fromarray((np.asarray(part) >> 8).astype(np.uint8))
        if part.has_transparency_data:
            part = Image.alpha_composite(Image.new("RGBA", part.size, "white"), part.convert("RGBA"))
        return np.asarray(part.convert("RGB")).take(rows - top, axis=0).take(columns - left, axis=1)
