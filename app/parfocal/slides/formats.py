"""Which library decodes a file, and what to say when none can."""

import errno
import logging
from contextlib import ExitStack
from pathlib import Path

import openslide

from parfocal.errors import SlideError
from parfocal.slides.companions import require_local_companions
from parfocal.slides.openslide_pyramid import OpenSlidePyramid, raise_if_unreachable
from parfocal.slides.pyramid import MOST_TILE_PIXELS, Pyramid
from parfocal.slides.tiff_layout import CutShort
from parfocal.slides.tiff_pyramid import TiffPyramid

_MOST_SIDE_PX = 2_000_000
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_pyramid(path: Path) -> Pyramid:
    logging.getLogger("tifffile").disabled = True  # Its complaints about odd tags quote file names.
    pyramid = _open_any(path)
    with ExitStack() as refused:
        refused.callback(pyramid.close)
        if not all(0 < side <= _MOST_SIDE_PX for side in pyramid.levels[0][:2]):
            raise _damaged("it states an impossible size")
        # OpenSlide aborts the process when it cannot allocate a tile.
        if any(level.tile_width * level.tile_height > MOST_TILE_PIXELS for level in pyramid.levels):
            raise _damaged("it states an impossible size of tile")
        refused.pop_all()
    return pyramid


def _open_any(path: Path) -> Pyramid:
    with path.open("rb") as file:
        signature = file.read(4)
    if not signature:
        raise _damaged("it is empty")
    vendor = openslide.OpenSlide.detect_format(path)
    if signature not in _TIFF_SIGNATURES:
        require_local_companions(path, vendor)
    elif vendor in (None, "generic-tiff", "aperio"):
        return _open_plain_tiff(path, vendor)
    return _open_with_openslide(path)


def _open_plain_tiff(path: Path, vendor: str | None) -> Pyramid:
    try:
        direct = _open_with_tifffile(path)
    except SlideError as error:
        may_be_openslides = vendor == "aperio" or (vendor and error.code == "unsupported_format")
        if isinstance(error, CutShort) or not may_be_openslides:
            raise
        return _open_with_openslide(path)
    if vendor != "aperio":
        return direct
    # OpenSlide knows Aperio's properties, its JPEG 2000 colours, and how to fill the tiles its scanners drop.
    with ExitStack() as unused:
        unused.callback(direct.close)
        general = _open_with_openslide(path)
        if not direct.is_complete_jpeg or direct.levels[0][:2] != general.levels[0][:2]:
            return general
        unused.pop_all()
    general.close()
    direct.header = general.header
    return direct


def _open_with_openslide(path: Path) -> OpenSlidePyramid:
    try:
        return OpenSlidePyramid(path)
    except openslide.OpenSlideError as error:
        raise_if_unreachable(path, error)
        if isinstance(error, openslide.OpenSlideUnsupportedFormatError):
            raise SlideError(
                "unsupported_format",
                "This file is damaged, lacks its companion files or is not in a slide format that Parfocal reads. "
                "Copy it again, or export it as a tiled, pyramidal TIFF or as DICOM.",
            ) from error
        raise _damaged(str(error).replace(f"{path.parent}/", "")) from error


def _open_with_tifffile(path: Path) -> TiffPyramid:
    try:
        return TiffPyramid(path)
    except Exception as error:  # A damaged directory can trip the parser anywhere, even into an impossible seek.
        if isinstance(error, SlideError) or (isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)):
            raise
        raise _damaged("its TIFF structure is broken or cut short") from error


def _damaged(cause: str) -> SlideError:
    return SlideError("unreadable", f"The slide cannot be read ({cause}). Copy it again from the scanner or rescan it.")
