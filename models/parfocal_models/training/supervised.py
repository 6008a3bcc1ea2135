"""Trains an encoder on tiles that carry their slide's label: all of it, or its last block only."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from parfocal_models.devices import best_device, images_on
from parfocal_models.encoders.networks import Network
from parfocal_models.errors import ModelError
from parfocal_models.training.augmentations import recoloured, turned
from parfocal_models.training.loop import Schedule, optimise
from parfocal_models.training.runs import TrainingRun
from parfocal_models.training.settings import EncoderSettings
from parfocal_models.training.splits import ClassLabels, Indices, median_frequency_weights
from parfocal_models.training.tiles import TileBatch, TileSource

_PROBE_TILES = 20_000
_BLOCK = re.compile(r".*?(denseblock|layer|layers|blocks|stages)[._]?\d+\.")


@dataclass(frozen=True)
class Tuned:
    tested_on: Indices
    predicted: Indices
    """For each slide tested on, the class with the highest mean score over its tiles."""
    measures: dict[str, Any]


def train_encoder(
    network: Network,
    source: TileSource,
    labels: ClassLabels,
    magnification: int,
    settings: EncoderSettings,
    run: TrainingRun,
) -> Tuned:
    """Trains `network` in place, on four patients in five."""
    torch.manual_seed(run.seed)
    device, batch_size = best_device(), source.batch_size(settings.batch_size)
    training, test = map(source.having_tiles, labels.split(run.seed))
    if len(set(labels.targets[training])) < 2 or not len(test):
        raise ModelError(f"Too few labelled slides have {magnification}x to train and test on. Leave it out.")
    network.to(device)

    def embedded(slides: Indices, most_per_slide: int, stage: TrainingRun) -> Iterator[tuple[Tensor, Indices]]:
        planned = source.epoch(slides, most_per_slide, batch_size, [run.seed])
        for done, (pixels, owners) in enumerate(source.batches(planned)):
            with torch.no_grad():
                features = network(images_on(device, pixels))
            yield features, owners
            stage.report(done / len(planned))

    def probe(stage: TrainingRun) -> dict[str, NDArray[np.float64]]:
        """The same yardstick before and after: a logistic regression on the features, scored on held-out tiles."""
        most = min(settings.tiles_per_slide, max(1, _PROBE_TILES // len(labels.targets)))
        batches = list(embedded(np.concatenate([training, test]), most, stage))
        features = torch.cat([features.cpu() for features, _ in batches]).numpy()
        owners = np.concatenate([owners for _, owners in batches])
        known, targets = np.isin(owners, training), labels.targets[owners]
        regression = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000))
        predicted = regression.fit(features[known], targets[known]).predict(features[~known])
        return {"macro_f1": np.array(f1_score(targets[~known], predicted, average="macro"))}

    before = run.part("before", 0, 0.05).once(probe)
    frozen = freeze_all_but_last_block(network) if settings.layers == "last-block" else {}
    share = settings.cellular_share or (0.2 if settings.layers == "last-block" else 1)
    selected = source
    if magnification == 20 and share < 1:
        selected = source.most_cellular(training, share, settings.tiles_per_slide, run.part("cellular", 0.05, 0.1))

    width = network(torch.zeros(1, 3, source.patch_px, source.patch_px, device=device)).shape[1]
    head = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, len(labels.classes))).to(device)
    model = nn.Sequential(network, head).train()
    for name, layer in network.named_modules():
        if any(f"{name}.{own}" in frozen for own, _ in layer.named_buffers(recurse=False)):
            layer.training = False  # Batch normalisation would otherwise go on updating its statistics.

    tiles_drawn = [min(len(selected.tiles[slide]), settings.tiles_per_slide) for slide in training]
    weights = median_frequency_weights(np.repeat(labels.targets[training], tiles_drawn), len(labels.classes))
    targets, class_weights = torch.tensor(labels.targets, device=device), torch.tensor(weights, device=device)

    def loss_of(batch: TileBatch, step: int) -> Tensor:
        pixels, owners = batch
        logits = model(recoloured(turned(images_on(device, pixels)), strength=0.3))
        losses = nn.functional.cross_entropy(logits, targets[owners], reduction="none")
        return (losses * class_weights[targets[owners]]).mean()

    steps, batches_from = selected.epochs(training, settings.epochs, settings.tiles_per_slide, batch_size, run.seed)
    optimise(model, batches_from, loss_of, Schedule(steps, settings.learning_rate), run.part("fit", 0.1, 0.9))

    scores = np.zeros((len(labels.targets), len(labels.classes)))
    for features, owners in embedded(test, settings.tiles_per_slide, run.part("test", 0.9, 0.95)):
        np.add.at(scores, owners, head(features).softmax(1).numpy(force=True))
    state = network.state_dict()
    measures = {
        "tile_macro_f1_before": float(before["macro_f1"]),
        "tile_macro_f1_after": float(probe(run.part("after", 0.95, 1))["macro_f1"]),
        "frozen_tensors": len(frozen),
        "frozen_tensors_changed": sum(not torch.equal(state[name].cpu(), tensor) for name, tensor in frozen.items()),
    }
    return Tuned(test, scores[test].argmax(1), measures)


def freeze_all_but_last_block(network: Network) -> dict[str, Tensor]:
    """Freezes all that comes before the last block, and returns a copy of it."""
    state = network.state_dict(keep_vars=True)
    blocks = [found[0] for name in state if (found := _BLOCK.match(name))]
    if not blocks:
        raise ModelError(f"The last block of {network.spec.source} cannot be told by its name. Train all layers.")
    frozen = {}
    for name, tensor in state.items():
        if name.startswith(blocks[-1]):
            break
        frozen[name] = tensor.requires_grad_(False).to("cpu", copy=True)
    return frozen
