import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from parfocal.errors import InvalidInput, ParfocalError
from parfocal.slides.pictures import open_picture
from parfocal.slides.pyramid import Box
from parfocal.slides.reader import open_slide
from parfocal.slides.regions import image_patches, plan_region
from parfocal.slides.synthetic import write_svs
from tests.support.slides import GLASS, difference

ALL = (5, 10, 20)


@pytest.fixture(scope="module")
def slide(tmp_path_factory, drawn):
    """Tissue on the left, glass from x = 1901."""
    path = tmp_path_factory.mktemp("regions") / "slide.svs"
    write_svs(path, np.hstack([drawn, np.full_like(drawn, GLASS)]), 0.5)
    with open_slide(path) as opened:
        yield opened


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def patches(data, magnification=20):
    return image_patches(data, magnification, ALL, 224, 10**7)


def test_a_region_of_one_patch_is_that_patch(slide):
    assert {each: rows.tolist() for each, rows in plan_region(slide, 448, 672, 224, 224, ALL, 224).items()} == {
        20: [[448, 672, 224]]
    }


def test_a_large_region_is_a_few_patches_spread_over_its_tissue(slide):
    plan = plan_region(slide, 0, 0, slide.width, slide.height, ALL, 224)
    assert set(plan) == set(ALL)
    for rows in plan.values():
        centres = rows[:, :2] + rows[:, 2:] / 2
        assert sorted((centres // 930).tolist()) == [[0, 0], [0, 1], [1, 0], [1, 1]]


@settings(max_examples=30)
@given(x=st.integers(150, 1500), y=st.integers(150, 1500), width=st.integers(1, 2000), height=st.integers(1, 340))
def test_any_region_on_tissue_gets_patches_centred_inside_it(slide, x, y, width, height):
    for rows in plan_region(slide, x, y, width, height, [20], 224).values():
        centres = rows[:, :2] + 112
        assert 1 <= len(rows) <= 4
        assert ((centres >= (x, y)) & (centres <= (x + width, y + height))).all()


@pytest.mark.parametrize(
    ("region", "code"),
    [((-1, 0, 9, 9), "invalid_region"), ((0, 0, 0, 9), "invalid_region"), ((0, 0, 10**9, 9), "invalid_region"),
     ((2400, 400, 900, 900), "no_tissue")],
)  # fmt: skip
def test_bad_regions(slide, region, code):
    with pytest.raises(InvalidInput) as raised:
        plan_region(slide, *region, ALL, 224)
    assert raised.value.code == code


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


@pytest.mark.parametrize(
    ("save", "tolerance"),
    [
        (saved, 0),
        (turned, 0),
        (lambda image: saved(image.convert("RGBA")), 0),
        (lambda image: saved(image.quantize(dither=Image.Dither.NONE)), 3),
        (lambda image: saved(image, "JPEG", quality=95, progressive=True), 4),
        (lambda image: saved(image.convert("CMYK"), "JPEG", quality=95), 4),
    ],
)
def test_a_crop_of_one_patch_is_that_patch_however_it_was_saved(drawn, save, tolerance):
    crop = drawn[500:724, 500:724]
    found = patches(save(Image.fromarray(crop)))
    assert {each: len(pixels) for each, pixels in found.items()} == {20: 1}
    assert difference(found[20][0], crop) <= tolerance


def test_grey_of_eight_and_sixteen_bits_agree(drawn):
    grey = drawn[500:724, 500:724, 1]
    shallow, deep = (patches(saved(Image.fromarray(each)))[20] for each in (grey, grey.astype(np.uint16) * 257))
    assert np.array_equal(shallow, deep)


def test_transparency_is_white(drawn):
    rgba = np.dstack([drawn[500:724, 500:724], np.full((224, 224), 255, np.uint8)])
    rgba[:50, :, 3] = 0
    assert (patches(saved(Image.fromarray(rgba)))[20][0, :50] == 255).all()


@pytest.mark.parametrize(
    ("side", "magnification", "expected"),
    [(1000, 20, {20, 10, 5}), (1000, 40, {20, 10}), (500, 10, {10, 5}), (150, 20, {20})],
)
def test_a_picture_gives_the_magnifications_it_can_fill(drawn, side, magnification, expected):
    found = patches(saved(Image.fromarray(drawn[400 : 400 + side, 400 : 400 + side]), "JPEG"), magnification)
    assert set(found) == expected
    assert all(pixels.shape[1:] == (224, 224, 3) and len(pixels) <= 4 for pixels in found.values())


def test_bad_pictures(drawn):
    good = saved(Image.fromarray(drawn[400:700, 400:700]))
    for data, magnification, code in [
        (b"GIF89a", 20, "unreadable_image"),
        (good[: len(good) // 2], 20, "unreadable_image"),
        (saved(Image.new("1", (4000, 4000))), 20, "too_large"),
        (saved(Image.new("RGB", (300, 300), GLASS)), 20, "no_tissue"),
        (good, 100, "image_too_small"),
        (good, 2, "too_coarse"),
        (good, float("nan"), "invalid_magnification"),
    ]:
        with pytest.raises(ParfocalError) as raised:
            patches(data, magnification)
        assert raised.value.code == code


def test_a_crop_that_is_a_pixel_short_of_a_coarse_patch_still_fills_it(drawn):
    assert set(patches(saved(Image.fromarray(drawn[:447, :447])))) == {10, 20}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_read_upright_and_mirrored_to_fill_a_patch(orientation):
    image, exif = (
        Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype=np.uint8)),
        Image.Exif(),
    )
    exif[274] = orientation
    data = saved(image, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    expected = np.pad(upright, [*((0, max(40 - side, 0)) for side in upright.shape[:2]), (0, 0)], mode="symmetric")
    with open_picture(data, 10**6, 40, 20) as picture:
        width, height = picture.width - 3, picture.height - 2
        assert np.array_equal(picture.read(Box(3, 2, width, height), width, height), expected[2:, 3:])


PEAK_OF_READING = """
import sys
from parfocal.slides.regions import image_patches

def peak_bytes():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

data, before = sys.stdin.buffer.read(), peak_bytes()
image_patches(data, 20, (5, 10, 20), 224, 10**8)
print(peak_bytes() - before)
"""


def test_the_largest_picture_is_held_only_once(drawn):
    image, exif = Image.new("RGBA", (10_000, 10_000), (255, 255, 255, 0)), Image.Exif()
    image.paste(Image.fromarray(drawn))
    exif[274] = 6
    data = saved(image, exif=exif, compress_level=1)
    done = subprocess.run([sys.executable, "-c", PEAK_OF_READING], input=data, capture_output=True, check=True)
    assert int(done.stdout) < 6 * 10**8  # Four bytes a pixel, and the parts being read.
