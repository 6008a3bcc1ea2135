"""Nested dictionaries of arrays to and from safetensors, which hold numbers and never code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def pack(groups: Mapping[str, Mapping[Any, NDArray[Any]]]) -> bytes:
    flat = {
        f"{group}/{name}": np.asarray(array, order="C")
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }
    return safetensors.numpy.save(flat)


def unpack(data: bytes) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    for path, array in safetensors.numpy.load(data).items():
        group, name = path.split("/", 1)
        groups.setdefault(group, {})[name] = array
    return groups


def by_magnification(arrays: Arrays) -> dict[int, NDArray[Any]]:
    return {magnification: arrays[str(magnification)] for magnification in sorted(map(int, arrays))}
