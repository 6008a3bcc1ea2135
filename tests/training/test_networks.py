import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from sqlalchemy import true
from torch.optim.optimizer import register_optimizer_step_post_hook

from parfocal.archive.handle import Archive
from parfocal.settings import Settings
from parfocal.slides.synthetic import synthetic_image, write_synthetic_slide
from parfocal_models.encoders.networks import load_network
from parfocal_models.errors import ModelError
from parfocal_models.recipes import resolve_recipe
from parfocal_models.training.byol import train_byol
from parfocal_models.training.runs import TrainingRun
from parfocal_models.training.settings import ByolSettings
from parfocal_models.training.splits import ClassLabels
from parfocal_models.training.tiles import TileSource
from parfocal_models.training.tissue import read_examples
from parfocal_workers.duties.sweeper import take_back
from tests.support.archives import client_for, run_jobs
from tests.support.encoders import tiny_model, tiny_recipe
from tests.support.servers import wait_until
from tests.training.generated import index, trained

KINDS = ["small-cell nests", "large-cell nests", "spindle-cell nests"]
BRIEFLY = {"tiles_per_slide": 64, "batch_size": 32, "learning_rate": 0.01}
EAGER_WORKER = """
import functools, torch
from parfocal_workers.jobs import training
from parfocal_workers.runtime import runner
torch.set_num_threads(1)
training.TrainingRun = functools.partial(training.TrainingRun, checkpoint_every_s=0)
runner.run_next(training.Archive(), "bulk")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    for number, kind in enumerate(KINDS * 4):
        write_synthetic_slide(folder / f"{number:03} {kind}.svs", number, kind, size_px=1000)
    return folder


@pytest.fixture(scope="module")
def indexed(folder):
    recipe = tiny_recipe(folder, patch_px=64, budget={20: 16, 10: 8})
    with Archive(Settings(home=folder / "home", recipe=recipe, archive_roots=[folder], retry_seconds=1e-6)) as archive:
        index(archive, sorted(folder.glob("*.svs")))
        yield archive, client_for(archive)


@pytest.fixture
def indexed_with(open_archive, folder):
    """Indexes two slides of one kind and one of another with a recipe, and checks that the two find each other."""

    def index_and_search(recipe):
        archive = open_archive(recipe=recipe, archive_roots=[folder])
        query, _, alike = index(archive, [next(folder.glob(f"{number:03} *.svs")) for number in (0, 1, 3)])
        client = client_for(archive)
        assert client.post("/search", json={"slide_id": query.id}).json()["hits"][0]["slide"]["id"] == alike.id
        return client.get(f"/slides/{query.id}").json()

    return index_and_search


def changed_tensors(result, folder):
    before = load_file(folder / "tiny-encoder/model.safetensors")
    after = load_file(Path(result["recipe"]).parent / "20x/model.safetensors")
    return {name for name in before if not np.array_equal(before[name], after[name])}


def test_the_last_block_is_tuned_and_nothing_else(indexed, indexed_with, folder):
    result = trained(*indexed, kind="encoder", magnifications=[20], epochs=8, cellular_share=0.8, **BRIEFLY)
    measures = result["held_out"]["20x"]
    assert measures["tile_macro_f1_after"] > measures["tile_macro_f1_before"]
    assert measures["frozen_tensors"] > measures["frozen_tensors_changed"] == 0
    assert {name.split(".")[0] for name in changed_tensors(result, folder)} == {"layer4"}
    assert resolve_recipe(result["recipe"]).encoders[10].source == str(folder / "tiny-encoder")
    indexed_with(result["recipe"])


def test_the_whole_network_is_trained(indexed, indexed_with, folder):
    settings = {"layers": "all", "base": str(folder / "tiny-encoder"), "magnifications": [20], "epochs": 6}
    result = trained(*indexed, kind="encoder", **settings, **BRIEFLY)
    measures = result["held_out"]["20x"]
    assert measures["tile_macro_f1_after"] > measures["tile_macro_f1_before"]
    assert measures["slide_macro_f1"] == 1
    assert "conv1.0.weight" in changed_tensors(result, folder)
    assert "Confusion at 20x" in Path(result["report"]).read_text()
    indexed_with(result["recipe"])


def test_byol_learns_to_match_views(indexed, indexed_with, folder):
    settings = BRIEFLY | {"epochs": 15, "learning_rate": 0.003}
    result = trained(*indexed, kind="byol", base=str(folder / "tiny-encoder"), magnifications=[20], **settings)
    measures = result["held_out"]["20x"]
    assert measures["view_matching_after"] > measures["view_matching_before"]
    indexed_with(result["recipe"])


def test_a_collapsed_byol_is_refused(tmp_path):
    network = load_network(resolve_recipe(str(tiny_model(tmp_path))).encoders[20]).requires_grad_(False)
    torch.nn.init.zeros_(network.body.conv1[0].weight)
    pixels = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
    source = TileSource(lambda slide, tiles: pixels[tiles], [np.arange(8)] * 2, 32)
    with pytest.raises(ModelError, match="collapsed"):
        train_byol(network, source, ClassLabels.of(["", ""], ["a", "b"]), ByolSettings(epochs=1), TrainingRun(tmp_path))


def test_the_most_cellular_tiles_are_chosen(tmp_path):
    pixels = np.full((10, 64, 64, 3), (235, 150, 200), np.uint8)
    for tile, nuclei in zip(pixels, [0, 1, 9, 2, 0, 3, 12, 1, 0, 4], strict=True):
        for number in range(nuclei):
            cv2.circle(tile, (8 + 16 * (number % 4), 8 + 16 * (number // 4)), 6, (70, 40, 130), -1)
    source = TileSource(lambda slide, tiles: pixels[tiles], [np.arange(10)], 64)
    assert source.most_cellular(np.array([0]), 0.2, 500, TrainingRun(tmp_path)).tiles[0].tolist() == [6, 2]


def test_a_killed_job_resumes_to_the_same_weights(indexed):
    archive, client = indexed
    settings = {"kind": "encoder", "magnifications": [10], "epochs": 4, **BRIEFLY}
    job_id = client.post("/training", json=settings).json()["id"]
    environment = os.environ | archive.settings.as_environment()
    with subprocess.Popen([sys.executable, "-c", EAGER_WORKER], env=environment) as process:
        checkpoint = wait_until(lambda: next(archive.settings.home.rglob("checkpoint.pt"), None), seconds=200)
        process.kill()
    assert client.get(f"/jobs/{job_id}").json()["status"] == "running"
    steps_done = torch.load(checkpoint)["step"]
    take_back(archive, true())

    with counted_steps() as resumed:
        run_jobs(archive)
    with counted_steps() as whole:
        uninterrupted = trained(archive, client, **settings)
    job = client.get(f"/jobs/{job_id}").json()
    assert (job["status"], job["attempts"]) == ("succeeded", 2)
    assert 0 < len(resumed) == len(whole) - steps_done
    assert resolve_recipe(job["result"]["recipe"]).key == resolve_recipe(uninterrupted["recipe"]).key


@contextmanager
def counted_steps():
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        yield steps


def test_a_trained_u_net_replaces_the_classical_mask(indexed, indexed_with, folder):
    overviews = folder / "overviews"
    overviews.mkdir()
    for seed in range(5):
        overview = synthetic_image(seed, KINDS[seed % 3], size_px=250, mpp=8)
        Image.fromarray(overview).save(overviews / f"{seed}.png")
        Image.fromarray((cv2.blur(overview, (5, 5))[..., 1] < 225).astype(np.uint8)).save(
            overviews / f"{seed}_mask.png"
        )
    settings = {
        "base": str(folder / "tiny-encoder"),
        "mpp": 8,
        "steps": 60,
        "crop_px": 64,
        "batch_size": 4,
        "learning_rate": 0.01,
    }
    result = trained(*indexed, kind="tissue", folder=str(overviews), **settings)
    measures = result["held_out"]["tissue"]
    assert measures["dice_after"] > max(0.9, measures["dice_before"])
    assert json.loads(Path(result["recipe"]).read_text())["tissue_model"] == "tissue"
    assert indexed_with(result["recipe"])["quality"]["left_out"].keys() == {"blur"}

    (overviews / "0_mask.png").unlink()
    with pytest.raises(ModelError, match="has no mask"):
        read_examples(overviews)
