"""Splitting work into pieces that one statement can name."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from parfocal.db.database import BATCH_ROWS

Item = TypeVar("Item")


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, BATCH_ROWS)):
        yield batch
