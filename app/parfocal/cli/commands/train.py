"""`train`."""

import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from parfocal.cli.commands.classifiers import activate_and_wait, show_classifier
from parfocal.cli.opening import open_archive
from parfocal.cli.options import ReportFile, check_writable, grouped, numbers, options_checked
from parfocal.cli.output import AsJson, print_json, print_table, say

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive
    from parfocal_models.training.settings import TrainingSettings

commands = typer.Typer(
    name="train", help="Train on the archive. Running a command again rejoins its unfinished job.", no_args_is_help=True
)

Label = Annotated[str | None, typer.Option(help="The field or kept attribute to predict. By default, diagnosis.")]
Magnifications = Annotated[str | None, typer.Option(metavar="5,10,20", help="By default, all that are indexed.")]
Filters = Annotated[
    list[str] | None, typer.Option("--filter", metavar="FIELD=VALUE", help="Only these slides. May be repeated.")
]
Seed = Annotated[int | None, typer.Option(help="Decides the split and every random choice.")]
Base = Annotated[str | None, typer.Option(help="The model to start from: a name, a hub id or a path.")]
Epochs = Annotated[int | None, typer.Option(help="Passes over the slides.")]
TilesPerSlide = Annotated[int | None, typer.Option(help="Drawn afresh in each epoch.")]
BatchSize = Annotated[int | None, typer.Option(help="Images in each step.")]
LearningRate = Annotated[float | None, typer.Option(help="The peak of a cosine schedule.")]


@commands.command("mil", help="Gated attention over linked tiles. Gives a heat map.")
@commands.command("barcode", help="Shares of tiles in 150 clusters, classified by XGBoost. Gives the telling clusters.")
def train_classifier(
    context: typer.Context,
    label: Label = None,
    magnifications: Magnifications = None,
    filters: Filters = None,
    repeats: Annotated[int | None, typer.Option(help="Random patient-wise splits to test on. By default, 5.")] = None,
    most_per_class: Annotated[int | None, typer.Option(help="Undersample instead of weighting classes.")] = None,
    seed: Seed = None,
    activate: Annotated[bool, typer.Option("--activate", help="Put it to use once it is trained.")] = False,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    settings, archive = _settings(_asked(context, "activate"), report), open_archive()
    classifier_id = _trained(archive, settings)["classifier_id"]
    if activate:
        activate_and_wait(archive, classifier_id)
    show_classifier(archive, classifier_id, report, as_json)


@commands.command()
def encoder(
    context: typer.Context,
    layers: Annotated[
        Literal["last-block", "all"] | None,
        typer.Option(help="last-block (the default) tunes the archive's encoder; all trains a ResNet-18."),
    ] = None,
    base: Base = None,
    label: Label = None,
    magnifications: Magnifications = None,
    filters: Filters = None,
    epochs: Epochs = None,
    tiles_per_slide: TilesPerSlide = None,
    cellular_share: Annotated[
        float | None, typer.Option(help="At 20x, use this share of tiles, the richest in nuclei.")
    ] = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """One encoder per magnification, from the slides' labels."""
    _train_network(_asked(context), report, as_json)


@commands.command()
def byol(
    context: typer.Context,
    base: Base = None,
    magnifications: Magnifications = None,
    filters: Filters = None,
    epochs: Epochs = None,
    tiles_per_slide: TilesPerSlide = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """One encoder per magnification, without labels."""
    _train_network(_asked(context), None, as_json)


@commands.command()
def tissue(
    context: typer.Context,
    folder: Annotated[
        Path,
        typer.Argument(
            exists=True, file_okay=False, resolve_path=True, help="NAME.png overviews, each with a NAME_mask.png."
        ),
    ],
    mpp: Annotated[float | None, typer.Option(help="The overviews' micrometres per pixel. By default, 10.")] = None,
    base: Base = None,
    steps: Annotated[int | None, typer.Option(help="Batches to train on.")] = None,
    crop_px: Annotated[int | None, typer.Option(help="The side of the squares that are trained on.")] = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """A U-Net to use in place of the classical tissue mask."""
    _train_network(_asked(context) | {"folder": str(folder)}, None, as_json)


def _asked(context: typer.Context, *others: str) -> dict[str, Any]:
    """The options that were given, by the names of the trainer's settings, where the defaults live."""
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    return {name: given[name] for name in given.keys() - {"report", "as_json", *others}} | {"kind": context.info_name}


def _train_network(asked: dict[str, Any], report: Path | None, as_json: bool) -> None:
    settings = _settings(asked, report)
    result = _trained(open_archive(), settings)
    if report:
        shutil.copyfile(result["report"], report)
    if as_json:
        print_json(result)
        return
    held_out = result["held_out"]
    measures = next(iter(held_out.values()))
    rows = [[name.replace("_", " "), *(round(each[name], 3) for each in held_out.values())] for name in measures]
    print_table(["Held out", *held_out], rows)
    for note in result["notes"]:
        say(note)
    say(f"To index with it: parfocal recipe set {shlex.quote(result['recipe'])}")


def _settings(asked: dict[str, Any], report: Path | None) -> "TrainingSettings":
    from pydantic import TypeAdapter

    from parfocal_models.training.settings import TrainingSettings

    check_writable(report)
    if "magnifications" in asked:
        asked["magnifications"] = numbers(asked["magnifications"], "--magnifications")
    if "filters" in asked:
        asked["filters"] = grouped(asked["filters"])
    if "base" in asked and Path(asked["base"]).exists():  # The worker runs in another folder.
        asked["base"] = str(Path(asked["base"]).resolve())
    with options_checked(depth=1):
        return TypeAdapter[TrainingSettings](TrainingSettings).validate_python(asked)


def _trained(archive: "Archive", settings: "TrainingSettings") -> dict[str, Any]:
    from parfocal.cli.waiting import wait_for_job
    from parfocal.jobs.launch import embedded_workers
    from parfocal.training.starting import start_training

    job = start_training(archive, settings)
    with embedded_workers(archive.settings):
        return wait_for_job(archive, job.id, "Training").result or {}
