"""A test of the mechanism, on slides that were drawn to need it. It says nothing about real tissue."""

import numpy as np
import pytest

from parfocal.archive.handle import Archive
from parfocal.settings import Settings
from tests.support.archives import client_for
from tests.support.encoders import tiny_recipe
from tests.training.generated import PATCH_PX, index, trained, write_slides

MARGIN = 0.25


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scales")
    write_slides(folder / "slides", per_class=12)
    recipe = tiny_recipe(folder, patch_px=PATCH_PX, budget={20: 16, 10: 16, 5: 4})
    with Archive(Settings(home=folder / "home", recipe=recipe, archive_roots=[folder])) as archive:
        yield archive, client_for(archive), index(archive, sorted((folder / "slides").iterdir()))


def assert_clearly_best_together(scores):
    print(scores)  # With -rP, the figures in docs/training.md.
    together = scores.pop("5x+10x+20x")
    assert len(scores) == 3
    assert together >= max(scores.values()) + MARGIN, (together, scores)


@pytest.mark.parametrize(("kind", "repeats"), [("mil", 2), ("barcode", 5)])
def test_a_multi_scale_classifier_beats_every_single_magnification(indexed, kind, repeats):
    archive, client, _ = indexed
    classifier_id = trained(archive, client, kind=kind, repeats=repeats)["classifier_id"]
    scores = client.get(f"/classifiers/{classifier_id}").json()["scores"]
    assert_clearly_best_together({name: each["macro_f1"] for name, each in scores.items()})


@pytest.mark.parametrize("method", ["single", "multi"])
def test_multi_scale_search_beats_every_single_magnification(indexed, method):
    _, client, slides = indexed

    def first_hit_is_right(slide, magnifications):
        request = {"slide_id": slide.id, "method": method, "magnifications": magnifications, "k": 1}
        return client.post("/search", json=request).json()["hits"][0]["slide"]["diagnosis"] == slide.diagnosis

    sets = {"5x": [5], "10x": [10], "20x": [20], "5x+10x+20x": [5, 10, 20]}
    assert_clearly_best_together(
        {name: np.mean([first_hit_is_right(slide, each) for slide in slides]) for name, each in sets.items()}
    )
