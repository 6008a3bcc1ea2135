"""Writers of slides in many containers, and ways to damage them."""

import io
from itertools import product
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import simplejpeg
import tifffile
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage, generate_uid

from parfocal.slides.synthetic import SVS_TILE_PX, jpeg_tiles

GLASS = (243, 242, 244)


def real_field(test_data):
    """2,500 px of prostate at 0.5 um per pixel, tissue from edge to edge."""
    with Image.open(test_data / "sections/histoprep-slide.jpeg") as image:
        return np.asarray(image.convert("RGB"))


def shrunk(pixels, downsample):
    height, width = (side // downsample for side in pixels.shape[:2])
    whole = pixels[: height * downsample, : width * downsample]
    return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)


def stretched(pixels, across, down):
    return cv2.resize(pixels, None, fx=across, fy=down, interpolation=cv2.INTER_CUBIC)


def write_tiff(path, pixels, mpp=0.5, downsamples=(1, 2, 4), compression="jpeg", tile_px=256, **options):
    """A generic pyramid. `mpp` may be a pair for pixels that are not square."""
    mpps = np.broadcast_to(mpp, 2)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            tiff.write(
                shrunk(pixels, downsample),
                tile=(tile_px, tile_px),
                compression=compression,
                photometric="rgb",
                resolution=tuple(1e4 / (mpps * downsample)),
                resolutionunit="CENTIMETER",
                subfiletype=int(downsample > 1),
                metadata=None,
                **options,
            )
    return path


def write_ome_tiff(path, pixels, mpp=0.5, layout="interleaved", compression="zlib"):
    """Colours are `interleaved`, in `planes` of one page, or on `pages` of their own."""
    metadata = {"axes": {"interleaved": "YXS", "planes": "SYX", "pages": "CYX"}[layout]}
    metadata |= {f"PhysicalSize{axis}": mpp * 1000 for axis in "XY"} | {
        f"PhysicalSize{axis}Unit": "nm" for axis in "XY"
    }
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for downsample in (1, 4):
            level = shrunk(pixels, downsample)
            tiff.write(
                level if layout == "interleaved" else np.moveaxis(level, 2, 0),
                tile=(256, 256),
                compression=compression,
                compressionargs={"level": 1} if compression == "zlib" else None,
                photometric="minisblack" if layout == "pages" else "rgb",
                planarconfig="separate" if layout == "planes" else None,
                **({"subifds": 1, "metadata": metadata} if downsample == 1 else {"subfiletype": 1}),
            )
    return path


def write_dicom_series(folder, pixels, mpp=0.5, downsamples=(1, 4), suffix=".dcm"):
    folder.mkdir(parents=True, exist_ok=True)
    study, series = generate_uid(), generate_uid()
    for downsample in downsamples:
        level, dataset = shrunk(pixels, downsample), Dataset()
        tiles = jpeg_tiles(level, 256)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
        measures, groups = Dataset(), Dataset()
        measures.PixelSpacing = [round(mpp * downsample / 1000, 8)] * 2
        groups.PixelMeasuresSequence = [measures]
        dataset.update(
            {
                "SOPClassUID": VLWholeSlideMicroscopyImageStorage,
                "SOPInstanceUID": generate_uid(),
                "StudyInstanceUID": study,
                "SeriesInstanceUID": series,
                "Modality": "SM",
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                "SharedFunctionalGroupsSequence": [groups],
                "PhotometricInterpretation": "YBR_FULL_422",
                "TotalPixelMatrixRows": level.shape[0],
                "TotalPixelMatrixColumns": level.shape[1],
                "TotalPixelMatrixFocalPlanes": 1,
                "NumberOfFrames": len(tiles),
                "Rows": 256,
                "Columns": 256,
                "SamplesPerPixel": 3,
                "PlanarConfiguration": 0,
                "BitsAllocated": 8,
                "BitsStored": 8,
                "HighBit": 7,
                "PixelRepresentation": 0,
                "PixelData": encapsulate(tiles),
            }
        )
        dataset.save_as(folder / f"{series[-8:]}-{downsample}{suffix}", enforce_file_format=True)
    return folder


def write_tiles(path, levels, mpp, tile_px=SVS_TILE_PX, is_rgb_coded=False, icc_profile=None):
    """An SVS from (width, height, compressed tiles) per level."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for width, height, tiles in levels:
            tiff.write(
                iter(tiles),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(tile_px, tile_px),
                compression="jpeg",
                compressionargs={"outcolorspace": "rgb"} if is_rgb_coded else None,
                subsampling=(1, 1) if is_rgb_coded else None,
                photometric="rgb",
                description=f"Aperio Image Library\n{width}x{height}|MPP = {mpp}",
                iccprofile=icc_profile,
                metadata=None,
            )
    return path


def write_large_svs(path, field, side_px, mpp, is_rgb_coded=False, icc_profile=None):
    """A 1-4-16 pyramid whose round section repeats `field` (0.5 um per pixel). Each distinct tile is encoded once."""
    period = 16 * SVS_TILE_PX
    enlarged = stretched(field, 0.5 / mpp, 0.5 / mpp)[:period, :period]
    pattern = np.pad(enlarged, [(0, period - side) for side in enlarged.shape[:2]] + [(0, 0)], "symmetric")

    def encoded(tile):
        if is_rgb_coded:
            return imagecodecs.jpeg8_encode(tile.copy(), 70, colorspace="rgb", outcolorspace="rgb", subsampling="444")
        return simplejpeg.encode_jpeg(tile.copy(), 80, colorsubsampling="420")

    def level(downsample):
        repeat, side, pixels = 16 // downsample, side_px // downsample, shrunk(pattern, downsample)
        tissue = [[encoded(tile) for tile in np.hsplit(row, repeat)] for row in np.vsplit(pixels, repeat)]
        glass = encoded(np.full((SVS_TILE_PX, SVS_TILE_PX, 3), GLASS, np.uint8))
        tiles = []
        for row, column in product(range(-(-side // SVS_TILE_PX)), repeat=2):
            offset = np.hypot(*((index // repeat + 0.5) * period / side_px - 0.5 for index in (row, column)))
            tiles.append(tissue[row % repeat][column % repeat] if offset < 0.4 else glass)
        return side, side, tiles

    return write_tiles(path, map(level, (1, 4, 16)), mpp, is_rgb_coded=is_rgb_coded, icc_profile=icc_profile)


def write_vast_flat_svs(path, field, side_px=100_000, mpp=0.25):
    """One level, mostly glass. The file stays small because equal tiles share their bytes."""
    tile_px, count = 512, -(-side_px // 512)
    tiles = jpeg_tiles(np.full((tile_px, tile_px, 3), GLASS, np.uint8), tile_px) + jpeg_tiles(field[:1024, :1024], 512)
    write_tiles(path, [(side_px, side_px, tiles + [b""] * (count**2 - len(tiles)))], mpp, tile_px)
    rows, columns = np.indices((count, count))
    is_tissue = np.hypot(rows - count / 2, columns - count / 2) < count / 8
    chosen = np.where(is_tissue, 1 + rows % 2 * 2 + columns % 2, 0).ravel()
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in ("TileOffsets", "TileByteCounts"):
            tag = tiff.pages.first.tags[name]
            tag.overwrite(np.array(tag.value)[chosen].tolist())
    return path


def corrupt_tiles(path, indices, page=0):
    """Zero these tiles of a TIFF page in place."""
    with tifffile.TiffFile(path) as tiff:
        spans = [(tiff.pages[page].dataoffsets[index], tiff.pages[page].databytecounts[index]) for index in indices]
    with Path(path).open("r+b") as file:
        for offset, size in spans:
            file.seek(offset)
            file.write(bytes(size))


def swapped_icc_profile():
    """sRGB with its red and blue primaries exchanged, so that its effect is plain to see."""
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")


def decoded(data):
    with Image.open(io.BytesIO(data)) as image:
        return np.asarray(image.convert("RGB"))


def difference(first, second):
    """Mean absolute difference in grey levels."""
    assert first.shape == second.shape
    return float(cv2.absdiff(first, second).mean())
