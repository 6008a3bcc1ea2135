"""`train` and `classifiers`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.output import AsJson

commands = typer.Typer()
train = typer.Typer(help="Train on the archive. Running a command again rejoins its unfinished job.")
classifiers = typer.Typer(help="List, activate and delete trained classifiers.")
commands.add_typer(train, name="train", no_args_is_help=True)
commands.add_typer(classifiers, name="classifiers", no_args_is_help=True)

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
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", dir_okay=False, help="Write the report here.")]
ClassifierId = Annotated[str, typer.Argument(metavar="ID")]


@train.command("mil", help="Gated attention over linked tiles. Gives a heat map.")
@train.command("barcode", help="Shares of tiles in 150 clusters, classified by XGBoost. Gives the telling clusters.")
def train_classifier(
    context: typer.Context,
    label: Label = None,
    magnifications: Magnifications = None,
    filters: Filters = None,
    repeats: Annotated[int | None, typer.Option(help="Random patient-wise splits to test on. By default, 5.")] = None,
    most_per_class: Annotated[int | None, typer.Option(help="Undersample instead of weighting classes.")] = None,
    seed: Seed = None,
    activate: Annotated[bool, typer.Option("--activate", help="Put it to use once it is trained.")] = False,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    from parfocal.cli import trainers

    trainers.train_classifier(_asked(context, "activate"), activate, report, as_json)


@train.command()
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
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """One encoder per magnification, from the slides' labels."""
    from parfocal.cli import trainers

    trainers.train_network(_asked(context), report, as_json)


@train.command()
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
    from parfocal.cli import trainers

    trainers.train_network(_asked(context), None, as_json)


@train.command()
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
    from parfocal.cli import trainers

    trainers.train_network(_asked(context) | {"folder": str(folder)}, None, as_json)


@classifiers.command("list")
def list_classifiers(as_json: AsJson = False) -> None:
    """Newest first."""
    from parfocal.cli import trainers

    trainers.list_classifiers(as_json)


@classifiers.command()
def show(classifier_id: ClassifierId, report: Report = None, as_json: AsJson = False) -> None:
    """Its scores on held-out patients."""
    from parfocal.cli import trainers

    trainers.show_classifier(open_archive(), classifier_id, report, as_json)


@classifiers.command()
def activate(classifier_id: ClassifierId) -> None:
    """Predict for every slide, now and as they are indexed."""
    from parfocal.cli import trainers

    trainers.activate(open_archive(), classifier_id)


@classifiers.command()
def deactivate(classifier_id: ClassifierId) -> None:
    """Stop showing and computing its predictions."""
    from parfocal.training import classifiers

    classifiers.deactivate(open_archive(), classifier_id)


@classifiers.command()
def delete(classifier_id: ClassifierId) -> None:
    """Remove it and its predictions."""
    from parfocal.training.classifiers import delete_classifier

    delete_classifier(open_archive(), classifier_id)


def _asked(context: typer.Context, *others: str) -> dict[str, Any]:
    """The options that were given, by the names of the trainer's settings, where the defaults live."""
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    return {name: given[name] for name in given.keys() - {"report", "as_json", *others}} | {"kind": context.info_name}
