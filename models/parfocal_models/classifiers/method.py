"""What each kind of classifier provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from parfocal_models.classifiers.bags import SlideTiles
from parfocal_models.classifiers.evidence import Evidence
from parfocal_models.errors import train_extra
from parfocal_models.training.runs import Arrays, TrainingRun
from parfocal_models.training.splits import Indices

ClassifierKind = Literal["mil", "barcode"]


@dataclass(frozen=True)
class TrainingSet:
    slides: Sequence[SlideTiles]
    targets: Indices
    class_weights: NDArray[np.float32]
    magnifications: Sequence[int]

    @property
    def class_count(self) -> int:
        return len(self.class_weights)

    @property
    def supported_dimensions(self) -> int:
        """Per magnification. With more, a model learns to tell these slides apart, and not their classes."""
        return max(8, len(self.slides) // 4)


class Fitted(Protocol):
    def logits(self, slides: Sequence[SlideTiles]) -> NDArray[np.float32]: ...

    def evidence(self, slide: SlideTiles, target: int) -> Evidence: ...


class ClassifierMethod(NamedTuple):
    candidates: Sequence[Any]
    """Hyper-parameters to choose from, as dataclasses, the least apt to overfit first."""
    fit: Callable[[TrainingSet, Any, TrainingRun], Arrays]
    load: Callable[[Arrays, Sequence[int]], Fitted]


def method_of(kind: ClassifierKind) -> ClassifierMethod:
    """Imported on demand: one needs torch and the other XGBoost."""
    with train_extra():
        return cast(ClassifierMethod, import_module(f"parfocal_models.classifiers.{kind}").METHOD)
