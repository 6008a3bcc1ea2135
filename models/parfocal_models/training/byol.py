"""BYOL (Grill et al. 2020): learns without labels, by predicting one view of a tile from another."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from parfocal_models.devices import best_device, images_on
from parfocal_models.encoders.networks import Network
from parfocal_models.errors import ModelError
from parfocal_models.training.augmentations import byol_views
from parfocal_models.training.loop import Schedule, optimise
from parfocal_models.training.runs import Arrays, TrainingRun
from parfocal_models.training.settings import ByolSettings
from parfocal_models.training.splits import ClassLabels
from parfocal_models.training.tiles import TileBatch, TileSource

_PROJECTION_WIDTH = 256
_HELD_OUT_TILES = 1024
_LEAST_SPREAD = 0.05


def train_byol(
    network: Network, source: TileSource, patients: ClassLabels, settings: ByolSettings, run: TrainingRun
) -> dict[str, float]:
    """Trains `network` in place on four patients in five, and measures it on the rest. Refuses a collapsed model."""
    torch.manual_seed(run.seed)
    device, batch_size = best_device(), source.batch_size(settings.batch_size)
    training, test = map(source.having_tiles, patients.split(run.seed))
    if not len(training) or not len(test):
        raise ModelError("Too few slides have one of these magnifications to train and test on. Leave it out.")
    width = network(torch.zeros(1, 3, source.patch_px, source.patch_px)).shape[1]
    hidden = min(4096, 8 * width)
    projector, predictor = _perceptron(width, hidden), _perceptron(_PROJECTION_WIDTH, hidden)
    online = nn.Sequential(network, projector).to(device).eval()
    target = copy.deepcopy(online).requires_grad_(False)

    @torch.no_grad()
    def measure(stage: TrainingRun) -> Arrays:
        torch.manual_seed(run.seed)
        most = min(settings.tiles_per_slide, -(-_HELD_OUT_TILES // len(test)))
        batches = []
        for pixels, _ in source.batches(source.epoch(test, most, batch_size, [run.seed])):
            images = images_on(device, pixels)
            batches.append(torch.stack([network(view) for view in (images, *byol_views(images))]))
        plain, first, second = torch.cat(batches, dim=1)
        return {"view_matching": np.array(view_matching(first, second)), "spread": np.array(spread(projector(plain)))}

    before = run.part("before", 0, 0.05).once(measure)
    steps, batches_from = source.epochs(training, settings.epochs, settings.tiles_per_slide, batch_size, run.seed)

    # As in the paper, a shorter run has a target that follows faster: momentum 0.996 at the most.
    first_pull = min(0.1, max(0.004, 20 / steps))

    def loss_of(batch: TileBatch, step: int) -> Tensor:
        pull = first_pull * (math.cos(math.pi * step / steps) + 1) / 2
        for follower, leader in zip(target.parameters(), online.parameters(), strict=True):
            follower.lerp_(leader.detach(), pull)
        first, second = byol_views(images_on(device, batch[0]))
        agreement = cosine_similarity(predictor(online(first)), target(second))
        return 4 - 2 * (agreement + cosine_similarity(predictor(online(second)), target(first))).mean()

    torch.manual_seed(run.seed + 1)
    model = nn.ModuleList([online, predictor, target]).to(device).train()
    optimise(model, batches_from, loss_of, Schedule(steps, settings.learning_rate), run.part("fit", 0.05, 0.95))
    after = measure(run)
    if after["spread"] < _LEAST_SPREAD:
        raise ModelError(
            f"BYOL collapsed: held-out tiles all get nearly the same vector (spread {after['spread']:.3f}, where "
            f"{_LEAST_SPREAD} is the least). Lower the learning rate, raise the batch size or add slides."
        )
    return {
        "view_matching_before": float(before["view_matching"]),
        "view_matching_after": float(after["view_matching"]),
        "spread": float(after["spread"]),
    }


def view_matching(first: Tensor, second: Tensor) -> float:
    """The mean reciprocal rank at which one view of a tile finds the other, among those of all the tiles."""
    both = torch.cat([first, second])
    first, second = normalize((both - both.mean(0)) / (both.std(0) + 1e-6)).chunk(2)
    similarities = first @ second.T
    return float((1 / (similarities >= similarities.diag()[:, None]).sum(1)).mean())


def spread(projections: Tensor) -> float:
    """0 if all point the same way, which also gives a low loss; 1 if they are spread evenly."""
    return float(normalize(projections).var(0, correction=0).sum().sqrt())


def _perceptron(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, _PROJECTION_WIDTH)
    )
