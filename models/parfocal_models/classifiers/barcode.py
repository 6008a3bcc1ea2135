"""The cluster barcode: a slide's share of tiles in each cluster of a shared codebook, classified by XGBoost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xgboost
from numpy.typing import NDArray
from sklearn.cluster import MiniBatchKMeans

from parfocal_models.classifiers.bags import SlideTiles, Tiles, drawn_features, whitening
from parfocal_models.classifiers.evidence import Evidence, TellingCluster
from parfocal_models.classifiers.method import ClassifierMethod, TrainingSet
from parfocal_models.training.runs import Arrays, TrainingRun
from parfocal_models.training.splits import median_frequency_weights
from parfocal_models.vectors import unit_rows

CLUSTERS = 150
_CODEBOOK_ROWS = 50_000
_MOST_DIMENSIONS = 256
_TILES_PER_CLUSTER = 15
"""A small training set gets fewer clusters: one that only a single slide fills teaches nothing."""
_TELLING_CLUSTERS = 5
_EXAMPLES = 4


@dataclass(frozen=True)
class BarcodeCandidate:
    discriminant: bool
    """Cluster along the axes that part the classes, as a supervised embedding would, or the features as they are."""
    depth: int


CANDIDATES = (BarcodeCandidate(False, 3), BarcodeCandidate(True, 2), BarcodeCandidate(True, 4))


def fit(training: TrainingSet, candidate: BarcodeCandidate, run: TrainingRun) -> Arrays:
    arrays: Arrays = {}
    for magnification in training.magnifications:
        codebook = _codebook(training, magnification, candidate.discriminant, run.seed)
        arrays |= {f"{name}.{magnification}": array for name, array in codebook.items()}
    settings = {
        "objective": "multi:softprob",
        "num_class": training.class_count,
        "max_depth": candidate.depth,
        "eta": 0.15,
        "subsample": 0.7,
        "colsample_bytree": 0.3,
        # At first a slide weighs 2 / classes, so a fixed floor would keep a small class among many from any leaf.
        "min_child_weight": min(0.3, 2 / training.class_count),
        "max_bin": 32,
        "seed": run.seed,
    }
    codes = BarcodeModel(arrays, training.magnifications).barcodes(training.slides)
    table = xgboost.DMatrix(codes, training.targets, weight=training.class_weights[training.targets])
    return arrays | {"trees": np.frombuffer(xgboost.train(settings, table, num_boost_round=120).save_raw(), np.uint8)}


class BarcodeModel:
    def __init__(self, arrays: Arrays, magnifications: Sequence[int]) -> None:
        self._arrays, self._magnifications = arrays, magnifications
        self._trees = xgboost.Booster(model_file=bytearray(arrays["trees"]) if "trees" in arrays else None)

    def barcodes(self, slides: Sequence[SlideTiles]) -> NDArray[np.float32]:
        """A magnification that a slide lacks is left as missing values, which the trees route around."""
        codes = np.full((len(slides), len(self._magnifications), CLUSTERS), np.nan, np.float32)
        for code, slide in zip(codes, slides, strict=True):
            for shares, magnification in zip(code, self._magnifications, strict=True):
                if magnification in slide:
                    clusters = self._distances(slide[magnification], magnification).argmin(1)
                    shares[:] = np.bincount(clusters, minlength=CLUSTERS) / len(clusters)
        return codes.reshape(len(slides), -1)

    def logits(self, slides: Sequence[SlideTiles]) -> NDArray[np.float32]:
        return np.asarray(self._trees.predict(xgboost.DMatrix(self.barcodes(slides)), output_margin=True))

    def evidence(self, slide: SlideTiles, target: int) -> Evidence:
        """The slide's clusters that speak most for the class against the average class, by their SHAP values."""
        [code] = self.barcodes([slide])
        by_class = self._trees.predict(xgboost.DMatrix(code[None]), pred_contribs=True)[0, :, :-1]
        support = np.where(code > 0, by_class[target] - by_class.mean(0), 0)
        telling = []
        for column in np.argsort(-support, kind="stable")[: min(_TELLING_CLUSTERS, int((support > 0).sum()))]:
            magnification, cluster = self._magnifications[column // CLUSTERS], int(column % CLUSTERS)
            tiles = slide[magnification]
            distances = self._distances(tiles, magnification)
            members = np.flatnonzero(distances.argmin(1) == cluster)
            typical = members[np.argsort(distances[members, cluster])[:_EXAMPLES]]
            telling.append(
                TellingCluster(
                    magnification=magnification,
                    cluster=cluster,
                    share=float(code[column]),
                    support=float(support[column]),
                    examples=[] if tiles.positions is None else tiles.positions[typical].tolist(),
                )
            )
        return Evidence(clusters=telling)

    def _distances(self, tiles: Tiles, magnification: int) -> NDArray[np.float32]:
        mean, axes, centres, by_direction = (
            self._arrays[f"{name}.{magnification}"] for name in ("mean", "axes", "centres", "by_direction")
        )
        points = _projected(tiles.features - mean, axes, by_direction=bool(by_direction))
        return np.asarray((points**2).sum(1)[:, None] + (centres**2).sum(1) - 2 * points @ centres.T, np.float32)


def _codebook(training: TrainingSet, magnification: int, discriminant: bool, seed: int) -> Arrays:
    # Each class gets as many tiles as any other, so that rare ones get clusters of their own.
    shares = median_frequency_weights(training.targets, training.class_count)[training.targets]
    wanted = min(_CODEBOOK_ROWS, sum(len(tiles.features) for slide in training.slides for tiles in slide.values()))
    counts = np.ceil(wanted * shares / shares.sum()).astype(np.intp)
    rows, owners = drawn_features(training.slides, magnification, counts, np.random.default_rng(seed))
    mean = rows.mean(0)
    rows -= mean
    axes = whitening(rows, 0.5 if discriminant else 0, min(training.supported_dimensions, _MOST_DIMENSIONS))
    if discriminant:
        targets = training.targets[owners]
        class_means = np.stack([rows[targets == target].mean(0) for target in np.unique(targets)]) @ axes
        # Eight axes at the least: two classes have only one discriminant, which leaves nothing to cluster.
        axes = axes @ np.linalg.svd(class_means)[2][: max(len(class_means) - 1, 8)].T
    points = _projected(rows, axes, by_direction=discriminant)
    tile_count = sum(len(slide[magnification].features) for slide in training.slides if magnification in slide)
    supported = max(4, min(len(training.slides), tile_count // _TILES_PER_CLUSTER))
    clusters = min(CLUSTERS, supported, len(np.unique(points, axis=0)))
    centres = MiniBatchKMeans(clusters, batch_size=2048, n_init=1, random_state=seed).fit(points).cluster_centers_
    return {"mean": mean, "axes": axes, "centres": centres, "by_direction": np.array(discriminant)}


def _projected(rows: NDArray[np.floating], axes: NDArray[np.float32], *, by_direction: bool) -> NDArray[np.float32]:
    points = np.asarray(rows @ axes, np.float32)
    return unit_rows(points) if by_direction else points


METHOD = ClassifierMethod(CANDIDATES, fit, BarcodeModel)
