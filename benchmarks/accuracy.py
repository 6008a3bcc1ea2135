"""Retrieval accuracy on the public TCGA features, and how long import, refit and evaluation take.

Every figure comes from the `parfocal` command, run on a new archive.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.report import arguments, cached, public_data, table, verdict

PAPER = {"patient": 0.768, "institution": 0.483}
TARGETS = [
    ("`learned`, own patient excluded", ["--method", "learned"], 0.855, 0.884),
    ("`learned`, own institution excluded", ["--method", "learned", "--exclude", "institution"], 0.66, 0.74),
    ("`learned`, diagnoses that the fit never saw", ["--method", "learned", "--unseen-diagnoses"], 0.76, 0.80),
    ("`multi` with the default hash", ["--method", "multi"], 0.76, 0.78),
]


def write_features(folder: Path, step: int) -> None:
    source = public_data() / "tcga-features"
    packed = np.load(source / "bags.npz")
    bags = np.split(packed["features"], np.cumsum(packed["counts"])[:-1])
    with (source / "labels.csv").open(newline="") as sheet:
        labels = {row["slide"]: row for row in csv.DictReader(sheet)}
    with (folder / "metadata.csv").open("w", newline="") as sheet:
        writer = csv.DictWriter(sheet, ["slide", "patient", "site", "diagnosis", "institution"])
        writer.writeheader()
        for slide, bag in zip(packed["slides"].tolist()[::step], bags[::step], strict=True):
            np.save(folder / f"{slide}.npy", bag)
            writer.writerow(labels[slide])


def parfocal(home: str, *words: object) -> tuple[Any, float]:
    """What the command prints, and the seconds that it takes."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PARFOCAL_")}
    command = [Path(sys.executable).with_name("parfocal"), *map(str, words), "--json"]
    started = time.perf_counter()
    done = subprocess.run(command, env={**environment, "PARFOCAL_HOME": home}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout), time.perf_counter() - started


def times(home: str, features: Path) -> None:
    importing = parfocal(home, "import-features", features, "--encoder", "hipt")[1]
    searching = parfocal(home, "search", min(features.glob("*.npy")).stem)[1]
    steps = [
        ("Import, to the first search's answer", importing + searching, 60),
        ("`refit`, with the learned metric and its cross-validation", parfocal(home, "refit")[1], 180),
        ("`evaluate --method single`", parfocal(home, "evaluate", "--method", "single")[1], 60),
        ("`evaluate --method multi`", parfocal(home, "evaluate", "--method", "multi")[1], 60),
    ]
    rows = [[name, f"{seconds:.1f}", f"under {most}", verdict(seconds < most)] for name, seconds, most in steps]
    rows.append(["`evaluate --method learned`", f"{parfocal(home, 'evaluate', '--method', 'learned')[1]:.1f}", "", ""])
    slides = len(list(features.glob("*.npy")))
    table(f"Times for {slides:,} slides on {os.cpu_count()} cores", ["Step", "Seconds", "Target", ""], rows)


def accuracies(home: str) -> None:
    def measure(*options: str) -> tuple[float, list[str]]:
        scores = parfocal(home, "evaluate", *options)[0]["runs"][-1]["diagnosis"]["plurality"]
        interval = "{low:.3f} to {high:.3f}".format_map(scores["intervals"]["accuracy"])
        return scores["accuracy"], [f"{scores['accuracy']:.4f}", interval, f"{scores['macro_f1']:.3f}"]

    rows = []
    for exclude, expected in PAPER.items():
        accuracy, cells = measure("--method", "single", "--exclude", exclude)
        required = f"{expected} ± 0.005: {verdict(abs(accuracy - expected) <= 0.005)}"
        rows.append([f"`single`, own {exclude} excluded", *cells, required, ""])
    for name, options, *levels in TARGETS:
        accuracy, cells = measure(*options)
        rows.append([name, *cells, *(f"{level}: {verdict(accuracy >= level)}" for level in levels)])
    headings = ["Search", "Accuracy", "95 % interval", "Macro F1", "Required", "Aim"]
    table("The diagnosis by plurality of three patients, searching the whole archive", headings, rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--times", action="store_true", help="only the times")
    options = parser.parse_args()
    step = 20 if options.quick else 1
    features = cached(f"tcga-features-{step}", lambda folder: write_features(folder, step))
    if options.prepare:
        return
    with tempfile.TemporaryDirectory() as home:
        times(home, features)
        if not options.times:
            accuracies(home)


if __name__ == "__main__":
    main()
