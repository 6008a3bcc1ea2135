"""Decode a TIFF's JPEG tiles with libjpeg-turbo, shrunk in the transform and only as far down as is needed."""

import struct

import numpy as np
import simplejpeg

from parfocal.slides.pyramid import Pixels

_START_OF_IMAGE = b"\xff\xd8"
_BASELINE_FRAME = b"\xff\xc0\x00\x11\x08"
_RESTART_INTERVAL = b"\xff\xdd\x00\x04"
# Aperio stores plain RGB in its JPEGs and says so only in the TIFF. Adobe's marker tells the decoder.
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_UNREAD_DATA_WARNING = "extraneous bytes before marker 0xd9"
_LOST_SECTOR = bytes(32)
_BLOCK_PX = 16


class JpegTileDecoder:
    """Raises ValueError for a damaged tile."""

    def __init__(self, width: int, height: int, tables: bytes | None, is_rgb_coded: bool) -> None:
        self._width, self._height = width, height
        self._start = _START_OF_IMAGE + (_ADOBE_RGB_MARKER if is_rgb_coded else b"") + (tables or b"")[2:-2]

    def decode(self, data: bytes, reduction: int, rows: int) -> Pixels:
        """At least the first `rows` rows of a tile, shrunk by `reduction`."""
        if not data.startswith(_START_OF_IMAGE):
            raise ValueError("not a JPEG")
        stream = self._start + data[2:]
        # Smoothing the colour of a row reads the one below it.
        rows = ((rows + reduction) // _BLOCK_PX + 1) * _BLOCK_PX
        if rows < self._height and (top := self._top(stream, reduction, rows)) is not None:
            return top
        height, width, *_ = simplejpeg.decode_jpeg_header(stream)
        if height > self._height or width > self._width:
            raise ValueError("larger than a tile")
        tile: Pixels = simplejpeg.decode_jpeg(
            stream, min_height=-(-height // reduction), min_width=-(-width // reduction)
        )
        return tile

    def _top(self, stream: bytes, reduction: int, rows: int) -> Pixels | None:
        """Claims that the picture ends after `rows`, which spares the entropy decoding of the rest.

        Zeros decode without complaint and show only as a mismatch at the end, so they get a full decoding.
        """
        frame = stream.find(_BASELINE_FRAME + struct.pack(">HH", self._height, self._width), 0, 2048)
        if frame < 0 or stream.find(_RESTART_INTERVAL, 0, 2048) >= 0 or stream.find(_LOST_SECTOR, frame) >= 0:
            return None
        at = frame + len(_BASELINE_FRAME)
        top = np.zeros((rows // reduction, self._width // reduction, 3), np.uint8)
        try:
            shortened = b"".join((stream[:at], rows.to_bytes(2), stream[at + 2 :]))
            simplejpeg.decode_jpeg(shortened, min_height=len(top), min_width=top.shape[1], buffer=top)
        except ValueError as warning:
            # This comes after the last row, when the decoder passes over what was not needed.
            if _UNREAD_DATA_WARNING not in str(warning):
                return None
        return top
