"""A trained slide classifier: calibrated, and tied to the recipe of the features it learned from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from parfocal_models.classifiers.bags import SlideTiles
from parfocal_models.classifiers.evidence import Evidence
from parfocal_models.classifiers.method import ClassifierKind, Fitted, method_of
from parfocal_models.errors import ModelError
from parfocal_models.training.runs import Arrays, json_array, json_value, serialised
from parfocal_models.training.splits import Indices


@dataclass(frozen=True)
class Classifier:
    kind: ClassifierKind
    recipe_key: str
    magnifications: list[int]
    classes: list[str]
    temperature: float
    arrays: Arrays

    def to_safetensors(self) -> bytes:
        settings = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "arrays"}
        return serialised(self.arrays | {"settings": json_array(settings)})

    @classmethod
    def from_safetensors(cls, content: bytes) -> Self:
        arrays = load(content)
        return cls(**json_value(arrays.pop("settings")), arrays=arrays)

    def can_read(self, slide: SlideTiles) -> bool:
        return any(magnification in slide for magnification in self.magnifications)

    def predict(self, slide: SlideTiles, recipe_key: str) -> tuple[dict[str, float], Evidence]:
        """Calibrated probabilities, likeliest first, and the evidence for the likeliest."""
        if recipe_key != self.recipe_key:
            raise ModelError("This classifier was trained on another recipe's features. Train it again on this one.")
        if not self.can_read(slide):
            raise ModelError("The slide has none of the magnifications that this classifier reads.")
        [probabilities] = calibrated(self._fitted.logits([slide]), self.temperature)
        likeliest = np.argsort(-probabilities, kind="stable")
        ranked = {self.classes[target]: float(probabilities[target]) for target in likeliest}
        return ranked, self._fitted.evidence(slide, int(likeliest[0]))

    @cached_property
    def _fitted(self) -> Fitted:
        return method_of(self.kind).load(self.arrays, self.magnifications)


def calibrated(logits: NDArray[np.float32], temperature: float) -> NDArray[np.float64]:
    return np.asarray(softmax(logits.astype(np.float64) / temperature, axis=1))


def fit_temperature(logits: NDArray[np.float32], targets: Indices) -> float:
    """The divisor of the logits that makes validation slides likeliest. It never changes which class wins."""
    # As in Platt scaling, the targets keep a little doubt: a few slides, all of them right, do not prove certainty.
    doubt = 1 / (len(targets) + 2)

    def loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(logits / np.exp(log_temperature), axis=1)
        right = log_probabilities[np.arange(len(targets)), targets]
        return float(-(1 - doubt) * right.mean() - doubt * log_probabilities.mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))


def calibration_error(confidence: NDArray[np.float64], right: NDArray[np.bool_]) -> float:
    """The mean gap between stated confidence and the share right, over ten bins of confidence."""
    bins = np.minimum(confidence * 10, 9).astype(np.intp)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))
