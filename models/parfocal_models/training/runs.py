"""A training run: its seed, its progress, and the folder that lets it carry on after being killed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class TrainingRun:
    folder: Path
    seed: int = 0
    report: Callable[[float], object] = lambda share: None
    """Told the share that is done. It may raise to stop the run."""
    checkpoint_every_s: float = 30

    def part(self, name: str, start: float, end: float) -> Self:
        """The stage that takes the run from one share of its progress to another."""
        return replace(self, folder=self.folder / name, report=lambda share: self.report(start + share * (end - start)))

    def step(self, index: int, count: int) -> Self:
        return self.part(str(index), index / count, (index + 1) / count)

    def once(self, compute: Callable[[Self], Arrays]) -> Arrays:
        """This stage's result, computed only if no earlier attempt got that far."""
        result = self.folder / "result.safetensors"
        if not result.exists():
            replace_file(result, serialised(compute(self)))
        self.report(1)
        return load_file(result)


def serialised(arrays: Arrays) -> bytes:
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def replace_file(path: Path, content: bytes | memoryview) -> None:
    """Whole or not at all, whenever the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)


def json_array(value: object) -> NDArray[np.uint8]:
    """Lets plain values be stored among arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def json_value(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())
