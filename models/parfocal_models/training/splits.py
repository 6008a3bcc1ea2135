"""Patient-wise splits, and the two remedies for classes of unequal size."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from parfocal_models.errors import ModelError

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class ClassLabels:
    """The class and the patient of each slide."""

    classes: list[str]
    targets: Indices
    patients: Sequence[str]

    @classmethod
    def of(cls, labels: Sequence[str], patients: Sequence[str]) -> Self:
        classes = sorted(set(labels))
        number = {label: index for index, label in enumerate(classes)}
        return cls(classes, np.array([number[label] for label in labels], np.intp), patients)

    def split(self, seed: int, among: Indices | None = None, held_out_share: float = 0.2) -> tuple[Indices, Indices]:
        """(kept, held out), with no patient on both sides and that share of each class's patients held out."""
        among = np.arange(len(self.targets)) if among is None else among
        class_sizes = np.bincount(self.targets[among])
        slides_of = defaultdict(list)
        for slide in among:
            slides_of[self.patients[slide]].append(slide)
        strata = defaultdict(list)
        for patient, slides in sorted(slides_of.items()):
            # A patient with several diagnoses counts for the rarest, which can least afford to miss a side.
            strata[min(self.targets[slides], key=lambda target: (class_sizes[target], target))].append(patient)
        random, held_out = np.random.default_rng(seed), []
        for _, patients in sorted(strata.items()):
            count = min(max(1, round(held_out_share * len(patients))), len(patients) - 1)
            for chosen in random.permutation(len(patients))[:count]:
                held_out += slides_of[patients[chosen]]
        if not held_out:
            raise ModelError("There are too few patients to hold any out for testing. Add slides of more patients.")
        return np.setdiff1d(among, held_out), np.sort(held_out)

    def undersampled(self, among: Indices, most_per_class: int, seed: int) -> Indices:
        shuffled = np.random.default_rng(seed).permutation(among)
        by_class = [shuffled[self.targets[shuffled] == target] for target in range(len(self.classes))]
        return np.sort(np.concatenate([slides[:most_per_class] for slides in by_class]))


def median_frequency_weights(targets: Indices, class_count: int) -> NDArray[np.float32]:
    """Per class. Absent classes weigh nothing and do not move the median."""
    counts = np.bincount(targets, minlength=class_count)
    return np.where(counts > 0, np.median(counts[counts > 0]) / np.maximum(counts, 1), 0).astype(np.float32)
