"""Monte Carlo cross-validation. In each split, tuning and calibration see only that split's training patients."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parfocal_models.classifiers.bags import SlideTiles
from parfocal_models.classifiers.classifier import Classifier, calibrated, fit_temperature
from parfocal_models.classifiers.method import TrainingSet, method_of
from parfocal_models.errors import ModelError
from parfocal_models.training.runs import Arrays, TrainingRun
from parfocal_models.training.settings import ClassifierSettings
from parfocal_models.training.splits import ClassLabels, Indices, median_frequency_weights


@dataclass(frozen=True)
class SplitResult:
    """One split, at one set of magnifications."""

    classifier: Classifier
    hyper_parameters: dict[str, Any]
    trained_on: Indices
    """With the slides that were only used to tune and calibrate."""
    tested_on: Indices
    probabilities: NDArray[np.float64]
    """Of each class, for each slide tested on."""


@dataclass(frozen=True)
class CrossValidation:
    slides: Sequence[SlideTiles]
    labels: ClassLabels
    recipe_key: str
    settings: ClassifierSettings

    def trials(self, magnifications: Sequence[int], run: TrainingRun) -> dict[tuple[int, ...], list[SplitResult]]:
        """The chosen set first, then each of its magnifications alone on the same splits."""
        sets = list(dict.fromkeys([tuple(magnifications), *((each,) for each in magnifications)]))
        repeats = self.settings.repeats
        return {
            chosen: [
                self._trial(list(chosen), run.seed + repeat, run.step(place, len(sets)).step(repeat, repeats))
                for repeat in range(repeats)
            ]
            for place, chosen in enumerate(sets)
        }

    def _trial(self, magnifications: list[int], split_seed: int, run: TrainingRun) -> SplitResult:
        method = method_of(self.settings.kind)
        training, test = (self._having(magnifications, part) for part in self.labels.split(split_seed))
        tuning, validation = self.labels.split(split_seed, among=training)
        expected, stages = self.labels.targets[validation], len(method.candidates) + 1

        def fit_and_apply(candidate: object, known: Indices, unknown: Indices, stage: TrainingRun) -> Arrays:
            arrays = method.fit(self._training_set(known, magnifications, split_seed), candidate, stage)
            logits = method.load(arrays, magnifications).logits([self.slides[index] for index in unknown])
            return arrays | {"logits": logits}

        validated = [
            run.step(place, stages).once(partial(fit_and_apply, candidate, tuning, validation))["logits"]
            for place, candidate in enumerate(method.candidates)
        ]
        best = int(np.argmin([_balanced_log_loss(logits, expected) for logits in validated]))
        temperature = fit_temperature(validated[best], expected)
        arrays = run.step(stages - 1, stages).once(partial(fit_and_apply, method.candidates[best], training, test))
        probabilities = calibrated(arrays.pop("logits"), temperature)
        classifier = Classifier(
            self.settings.kind, self.recipe_key, magnifications, self.labels.classes, temperature, arrays
        )
        return SplitResult(classifier, asdict(method.candidates[best]), training, test, probabilities)

    def _having(self, magnifications: list[int], among: Indices) -> Indices:
        having = among[[any(each in self.slides[index] for each in magnifications) for index in among]]
        if not len(having):
            raise _too_few(magnifications[0])
        return having

    def _training_set(self, among: Indices, magnifications: list[int], seed: int) -> TrainingSet:
        class_count = len(self.labels.classes)
        if self.settings.most_per_class:
            among = self.labels.undersampled(among, self.settings.most_per_class, seed)
            class_weights = np.ones(class_count, np.float32)
        else:
            class_weights = median_frequency_weights(self.labels.targets[among], class_count)
        slides = [self.slides[index] for index in among]
        for magnification in magnifications:
            if sum(magnification in slide for slide in slides) < 2:
                raise _too_few(magnification)
        return TrainingSet(slides, self.labels.targets[among], class_weights, magnifications)


def _balanced_log_loss(logits: NDArray[np.float32], targets: Indices) -> float:
    """Every class counts alike, as in macro F1, but one slide of a rare class cannot swing it as it does F1."""
    if (logits.argmax(1) == targets).all():
        return 0  # Nothing speaks against this candidate, and of several such the first wins.
    given_to_truth = calibrated(logits, fit_temperature(logits, targets))[np.arange(len(targets)), targets]
    weights = median_frequency_weights(targets, logits.shape[1])[targets]
    return float(np.average(-np.log(given_to_truth.clip(1e-6)), weights=weights))


def _too_few(magnification: int) -> ModelError:
    return ModelError(f"Too few labelled slides have {magnification}x to train and test on. Leave it out.")
