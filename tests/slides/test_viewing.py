import os

import numpy as np
import openslide
import pytest
from openslide.deepzoom import DeepZoomGenerator

from parfocal.errors import InvalidInput, NotFound
from parfocal.slides.deepzoom import DeepZoom, region_jpeg, tile_jpeg
from parfocal.slides.pool import SlidePool
from parfocal.slides.pyramid import Box
from parfocal.slides.reader import open_slide
from parfocal.slides.synthetic import write_svs, write_synthetic_slide
from tests.support.slides import (
    corrupt_tiles,
    decoded,
    difference,
    swapped_icc_profile,
    write_tiff,
    write_vast_flat_svs,
)


def test_tiles_match_openslides_generator(tmp_path, drawn):
    write_svs(path := tmp_path / "a.svs", drawn[:1001, :1203], 0.5)
    with open_slide(path) as slide, openslide.OpenSlide(path) as oracle:
        zoom = DeepZoom.of(slide)
        generator = DeepZoomGenerator(oracle, zoom.tile_px, overlap=0)
        assert zoom.max_level == generator.level_count - 1
        for level, (columns, rows) in enumerate(generator.level_tiles):
            for column, row in np.ndindex(columns, rows):
                tile = decoded(tile_jpeg(slide, level, column, row))
                assert tile.shape[1::-1] == generator.get_tile_dimensions(level, (column, row))
                if level >= zoom.max_level - 1 and tile.shape[:2] == (240, 240):
                    assert difference(tile, np.asarray(generator.get_tile(level, (column, row)))) < 6
            for outside in ((columns, 0), (0, rows), (-1, 0)):
                with pytest.raises(NotFound):
                    tile_jpeg(slide, level, *outside)


@pytest.mark.parametrize(
    ("profile", "channels"), [(swapped_icc_profile(), [2, 1, 0]), (b"damaged", [0, 1, 2])], ids=["sound", "damaged"]
)
def test_a_colour_profile_applies_to_pictures_but_not_to_patches(tmp_path, drawn, profile, channels):
    pixels = drawn[400:656, 400:656]
    with open_slide(write_tiff(tmp_path / "a.tif", pixels, compression=None, iccprofile=profile)) as slide:
        assert difference(decoded(tile_jpeg(slide, 8, 0, 0)), pixels[..., channels].copy()) < 5
        assert np.array_equal(slide.read(Box(0, 0, 256, 256), 256, 256), pixels)


def test_a_damaged_tile_shows_white_among_its_neighbours(tmp_path, drawn):
    write_svs(path := tmp_path / "a.svs", drawn[400:880, 400:880], 0.5, (1,))
    corrupt_tiles(path, [0])
    with open_slide(path) as slide:
        picture = decoded(region_jpeg(slide, 0, 0, 480, 480, 240))
        with pytest.raises(InvalidInput):
            region_jpeg(slide, 0, 0, 481, 480)
    assert picture[:110, :110].min() > 245
    assert picture[130:, 130:].mean() < 200


def test_a_tile_of_a_vast_slide_with_no_pyramid_is_bounded_work(tmp_path, drawn, monkeypatch):
    reads, pread = [], os.pread
    with open_slide(write_vast_flat_svs(tmp_path / "vast.svs", drawn)) as slide:
        monkeypatch.setattr(os, "pread", lambda *arguments: reads.append(1) or pread(*arguments))
        whole = decoded(tile_jpeg(slide, 9, 0, 0))
    assert len(reads) <= 256
    assert whole[len(whole) // 2, len(whole) // 2, 1] < 200 < whole[10, 10, 1]


def is_open(slide):
    try:
        slide.read(Box(0, 0, 8, 8), 8, 8)
    except Exception:
        return False
    return True


def test_the_pool_reuses_slides_and_closes_them_only_after_their_last_user(tmp_path):
    first, second = (write_synthetic_slide(tmp_path / f"{seed}.svs", seed, size_px=256) for seed in (1, 2))
    pool = SlidePool(capacity=1)
    with pool.open(first) as slide:
        with pool.open(first) as again:
            assert again is slide
        with pool.open(second) as other:
            assert is_open(slide)
    assert not is_open(slide)
    assert is_open(other)
    pool.close()
    assert not is_open(other)


def test_the_pool_drops_a_slide_that_failed_or_changed(tmp_path):
    path, pool = write_synthetic_slide(tmp_path / "a.svs", 1, size_px=256), SlidePool()
    with pytest.raises(OSError, match="gone"), pool.open(path) as failed:
        raise OSError("gone")
    with pool.open(path) as fresh:
        assert fresh is not failed
    write_synthetic_slide(path, 1, size_px=300)
    with pool.open(path) as rewritten, pool.open(path, mpp=1) as rescaled:
        assert (rewritten.width, rescaled.mpp) == (300, 1)
    pool.close()
