from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parfocal.errors import SlideError
from parfocal.slides.plan import coverage, plan_patches
from parfocal.slides.pyramid import Header, Level
from parfocal.slides.reader import SlideReader
from parfocal.slides.scale import Scale
from parfocal.slides.tissue import Tissue
from parfocal_models.recipes import Sampling


def planned(mask, mpp=0.5, **sampling):
    """The plan for a mask of 16 um per pixel."""
    height, width = (round(side * 16 / mpp) for side in mask.shape)
    slide = SlideReader(SimpleNamespace(levels=[Level(width, height, 1, 256, 256)]), Header("none"), Scale(mpp, "set"))
    tissue = Tissue(mask, slide.bounds, (0, 0), 1.0, None, None, {})
    return plan_patches(slide, tissue, Sampling(**sampling)), tissue


def discs(side, *circles):
    mask = np.zeros((side, side), np.uint8)
    for x, y, radius in circles:
        cv2.circle(mask, (x, y), radius, 1, -1)
    return mask > 0


def nested(fine, coarse):
    inside = (fine[:, None, :2] >= coarse[:, :2]) & (fine[:, None, :2] + fine[0, 2] <= coarse[:, :2] + coarse[0, 2])
    return inside.all(axis=2)


@given(
    circles=st.lists(st.tuples(st.integers(0, 299), st.integers(0, 299), st.integers(3, 150)), min_size=1, max_size=4),
    mpp=st.floats(0.1, 3),
    layout=st.sampled_from(["grid", "concentric"]),
)
def test_every_plan_is_on_tissue_inside_the_slide_and_within_budget(circles, mpp, layout):
    plan, tissue = planned(discs(300, *circles), mpp, layout=layout)
    assert set(plan) == {each for each in (5, 10, 20) if mpp <= 15 / each}
    for magnification, rows in plan.items():
        assert rows.dtype == np.int32
        assert 1 <= len(np.unique(rows, axis=0)) == len(rows) <= Sampling().budget[magnification]
        assert rows[0, 2] * mpp == pytest.approx(2240 / magnification, rel=0.01)
        assert rows.min() >= 0
        assert (rows[:, :2] + rows[:, 2:]).max() <= tissue.box.width
        assert tissue.share_of(rows).min() > 0


@pytest.mark.parametrize("mpp", [0.2527, 0.5, 0.69])
def test_a_large_section_fills_the_budget_nested_and_evenly(mpp):
    plan, tissue = planned(discs(1000, (500, 500, 450)), mpp)
    assert {each: len(rows) for each, rows in plan.items()} == {20: 128, 10: 96, 5: 64}
    for fine, coarse in ((20, 10), (10, 5)):
        links = nested(plan[fine], plan[coarse])
        assert links.any(axis=1).all()
        assert links.any(axis=0).all()
    # Points of a perfect lattice would be at most 0.07 of the side from their nearest patch; random ones reach 0.16.
    centres = tissue.in_mask_px(plan[5]).reshape(-1, 2, 2).mean(axis=1)
    points = np.argwhere(discs(100, (50, 50, 40))) * 10
    assert np.linalg.norm(points[:, None] - centres, axis=2).min(axis=1).max() < 110
    assert coverage(plan, tissue)[5] == pytest.approx(64 * 28**2 / tissue.mask.sum(), rel=0.1)


def test_a_slightly_different_mask_changes_few_patches():
    first, second = (planned(discs(1000, (500, 500, radius)))[0][20] for radius in (450, 452))
    assert len(set(map(tuple, first)) & set(map(tuple, second))) > 110


def test_the_papers_sampling_takes_a_fifth_at_20x_and_all_the_rest():
    mask, everything = discs(1000, (500, 500, 450)), dict.fromkeys((5, 10, 20))
    whole, tissue = planned(mask, patch_px=1000, budget=everything)
    fifth, _ = planned(mask, patch_px=1000, budget=everything, share={20: 0.2})
    assert [len(fifth[each]) for each in (20, 10, 5)] == [round(len(whole[20]) / 5), len(whole[10]), len(whole[5])]
    assert coverage(whole, tissue)[20] > 0.97


def test_concentric_rows_share_their_centres():
    plan, _ = planned(discs(300, (150, 150, 170)), layout="concentric", budget=dict.fromkeys((5, 10, 20), 50))
    centres = [rows[:, :2] + rows[:, 2:] // 2 for rows in plan.values()]
    assert np.shape(centres) == (3, 50, 2)
    assert np.array_equal(centres[0], centres[1])
    assert np.array_equal(centres[0], centres[2])


def test_a_needle_core_is_sampled_along_its_length():
    mask = np.zeros((100, 900), bool)
    mask[47:65, 20:880] = True
    for rows in planned(mask)[0].values():
        assert np.histogram(rows[:, 0], 6, (0, 900 * 32))[0].min() >= 3


def test_a_magnification_that_does_not_fit_is_left_out():
    assert set(planned(np.ones((20, 40), bool))[0]) == {20, 10}


@pytest.mark.parametrize(
    ("mask", "mpp", "code"),
    [
        (np.zeros((99, 99), bool), 0.5, "no_tissue"),
        (np.ones((5, 5), bool), 0.5, "no_tissue"),
        (discs(99), 4, "too_coarse"),
    ],
)
def test_no_plan_is_an_error_with_a_code(mask, mpp, code):
    with pytest.raises(SlideError) as raised:
        planned(mask, mpp)
    assert raised.value.code == code
