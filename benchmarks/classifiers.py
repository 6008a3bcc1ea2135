"""Macro F1 and training time of the slide classifiers on the public TCGA features, by the `parfocal` command."""

import tempfile
from functools import partial

from benchmarks.accuracy import parfocal, write_features
from benchmarks.report import arguments, cached, table, verdict

LEAST_MACRO_F1 = {"mil": 0.82, "barcode": 0.62}
MOST_SECONDS = 600


def main() -> None:
    options = arguments(__doc__).parse_args()
    step, repeats = (60, ["--repeats", 1]) if options.quick else (1, [])
    features = cached(f"tcga-features-{step}", partial(write_features, step=step))
    if options.prepare:
        return
    rows = []
    with tempfile.TemporaryDirectory() as home:
        parfocal(home, "import-features", features, "--encoder", "hipt")
        for kind, least in LEAST_MACRO_F1.items():
            trained, seconds = parfocal(home, "train", kind, *repeats)
            macro_f1, interval = trained["macro_f1"], trained["intervals"]["macro_f1"]
            rows.append(
                [
                    f"`train {kind}`",
                    f"{macro_f1:.3f} ({interval['low']:.3f} to {interval['high']:.3f})",
                    f"{least} or more: {verdict(macro_f1 >= least)}",
                    *(f"{trained[name]:.3f}" for name in ("weighted_f1", "mcc", "calibration_error")),
                    f"{seconds:.0f}",
                    f"under {MOST_SECONDS}: {verdict(seconds < MOST_SECONDS)}",
                ]
            )
    headings = ["Command", "Macro F1", "Target", "Weighted F1", "MCC", "Calibration error", "Seconds", "Target"]
    table(f"Slide classifiers on {trained['slides']:,} TCGA slides, held-out patients", headings, rows)


if __name__ == "__main__":
    main()
