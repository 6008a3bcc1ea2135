"""Which pages of a TIFF form its pyramid, and what the file says about their scale."""

import math
import operator
from itertools import islice
from typing import Literal
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TIFF, TiffFile, TiffPage

from parfocal.errors import SlideError
from parfocal.slides.pyramid import MOST_TILE_PIXELS, Box, Header, number

_MOST_PAGES = 256
_MICROMETRES = {"nm": 1e-3, "µm": 1.0, "\u03bcm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICROMETRES_PER_UNIT = {RESUNIT.INCH: 25400, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3, RESUNIT.MICROMETER: 1}
_CONVERT = "Export it again as a tiled, pyramidal TIFF or as DICOM."


class CutShort(SlideError):
    """Another library might open what is left, and show only part of the slide."""

    def __init__(self, code: str = "unreadable", message: str = "") -> None:
        super().__init__(code, message or "The file is cut short, as after an interrupted copy. Copy it again.")


def find_levels(tiff: TiffFile) -> list[list[TiffPage]]:
    """Each level's pages, finest first: one page, or three where red, green and blue have a page each."""
    pages = [page.aspage() for page in islice(tiff.pages, _MOST_PAGES)]
    if len(pages) < _MOST_PAGES and _points_further(tiff):
        raise CutShort
    _require_whole(tiff, pages)
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    channels = [base] if base.samplesperpixel > 1 else [page for page in pages if page.shape == base.shape]
    _require_readable(base, channels)
    levels = [channels]
    if base.subifds:
        reduced = [list(planes) for planes in zip(*(_subpages(page) for page in channels), strict=True)]
    else:
        reduced = [[page] for page in pages if len(channels) == 1]
    for planes in sorted(reduced, key=lambda planes: -planes[0].imagewidth):
        if planes[0].imagewidth < levels[-1][0].imagewidth and _is_reduction(planes[0], base):
            levels.append(planes)
    _require_whole(tiff, [page for planes in levels for page in planes if base.subifds])
    return levels


def read_header(tiff: TiffFile, base: TiffPage) -> Header:
    mpp_x = mpp_y = power = None
    if unit := _MICROMETRES_PER_UNIT.get(RESUNIT(base.resolutionunit)):
        mpp_x, mpp_y = (unit / dots if dots > 1 else None for dots in base.resolution)
    if not tiff.pages.first.is_ome:
        return Header("generic-tiff", mpp_x, mpp_y, bounds=_stored_area(base), icc_profile=base.iccprofile)
    ome = ElementTree.fromstring(tiff.pages.first.description)
    for pixels in ome.iterfind(".//{*}Pixels"):
        if (number(pixels.get("SizeX")), number(pixels.get("SizeY"))) == (base.imagewidth, base.imagelength):
            mpp_x, mpp_y = _physical_size(pixels, "X") or mpp_x, _physical_size(pixels, "Y") or mpp_y
            break
    powers = {number(objective.get("NominalMagnification")) for objective in ome.iterfind(".//{*}Objective")}
    if len(powers) == 1:
        power = powers.pop()
    return Header("ome-tiff", mpp_x, mpp_y, power, bounds=_stored_area(base), icc_profile=base.iccprofile)


def _stored_area(page: TiffPage) -> Box | None:
    """The rectangle around the tiles that a sparse file stores."""
    if all(page.databytecounts):
        return None
    across = -(-page.imagewidth // page.tilewidth)
    stored = np.flatnonzero(page.databytecounts[: across * -(-page.imagelength // page.tilelength)])
    if not stored.size:
        return None
    rows, columns = np.divmod(stored, across)
    tiles = np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
    return Box(*(tiles * np.tile([page.tilewidth, page.tilelength], 2)).tolist())


def _physical_size(pixels: ElementTree.Element, axis: str) -> float | None:
    size = number(pixels.get(f"PhysicalSize{axis}"))
    unit = _MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"))
    return size * unit if size and unit else None


def _subpages(page: TiffPage) -> list[TiffPage]:
    return [subpage.aspage() for subpage in islice(page.pages or (), _MOST_PAGES)]


def _is_reduction(page: TiffPage, base: TiffPage) -> bool:
    """Labels and macro photographs are untiled or have another shape, so they are never taken for a level."""
    expected_height = base.imagelength * page.imagewidth / base.imagewidth
    slack = 1 + base.imagelength / base.imagewidth
    is_alike = (page.samplesperpixel, page.bitspersample) == (base.samplesperpixel, base.bitspersample)
    is_named = any(word in page.description[:200].lower().split() for word in ("label", "macro"))
    return _has_usable_tiles(page) and is_alike and not is_named and abs(page.imagelength - expected_height) <= slack


def _has_usable_tiles(page: TiffPage) -> bool:
    return page.is_tiled and 0 < page.tilewidth * page.tilelength <= MOST_TILE_PIXELS


def _points_further(tiff: TiffFile) -> bool:
    """Whether the last page names a next one beyond the end of the file."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    order: Literal["little", "big"] = "little" if tiff.byteorder == "<" else "big"
    return int.from_bytes(tiff.filehandle.read(tiff.tiff.offsetsize), order) >= tiff.filehandle.size


def _require_whole(tiff: TiffFile, pages: list[TiffPage]) -> None:
    for page in pages:
        ends = map(operator.add, page.dataoffsets, page.databytecounts)
        if max(ends, default=math.inf) > tiff.filehandle.size:
            raise CutShort


def _require_readable(base: TiffPage, channels: list[TiffPage]) -> None:
    if not _has_usable_tiles(base):
        raise SlideError("unsupported_format", f"This TIFF is an ordinary picture, not divided into tiles. {_CONVERT}")
    if base.compression != COMPRESSION.NONE and base.compression not in TIFF.DECOMPRESSORS:
        cause = f"This TIFF uses an unknown compression ({int(base.compression)})."
        raise SlideError("unsupported_format", f"{cause} {_CONVERT}")
    is_rgb = base.samplesperpixel in (3, 4) and base.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    is_three_planes = base.samplesperpixel * len(channels) == 3 and base.bitspersample == 8
    if not (is_rgb or is_three_planes):
        raise SlideError(
            "not_brightfield",
            "This image has grey or fluorescence channels, not red, green and blue. Use a brightfield colour scan.",
        )
    is_converted = base.photometric != PHOTOMETRIC.YCBCR or base.compression in TIFF.IMAGE_COMPRESSIONS
    if base.bitspersample not in (8, 16) or base.sampleformat != 1 or not is_converted:
        raise SlideError("unsupported_format", f"This TIFF's pixels are not 8-bit or 16-bit RGB. {_CONVERT}")
