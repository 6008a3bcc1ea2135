"""What the benchmarks share: arguments, cached inputs and Markdown tables."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="toy sizes, to check that the benchmark runs")
    parser.add_argument("--prepare", action="store_true", help="build the inputs and stop")
    return parser


def public_data() -> Path:
    if not (folder := os.environ.get("PARFOCAL_TEST_DATA")):
        sys.exit("Set PARFOCAL_TEST_DATA to the folder of public test data.")
    return Path(folder)


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The folder `name` in the benchmark cache, filled by `build` the first time."""
    cache = Path(os.environ.get("PARFOCAL_BENCHMARK_CACHE", Path.home() / ".cache/parfocal-benchmarks"))
    folder, finished = cache / name, cache / f"{name}.finished"
    if not finished.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        build(folder)
        finished.touch()
    return folder


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings, ["---"] * len(headings), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
