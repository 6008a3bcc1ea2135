"""`classifiers`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.options import ReportFile, check_writable
from parfocal.cli.output import AsJson, print_json, print_table, say

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive

commands = typer.Typer(name="classifiers", help="List, activate and delete trained classifiers.", no_args_is_help=True)

ClassifierId = Annotated[str, typer.Argument(metavar="ID")]


@commands.command("list")
def list_classifiers(as_json: AsJson = False) -> None:
    """Newest first."""
    from parfocal.db.paging import Paging
    from parfocal.search.evaluation.results import set_name
    from parfocal.settings import MAX_PAGE
    from parfocal.training import classifiers

    with open_archive().read() as session:
        listed = classifiers.list_classifiers(session, Paging(limit=MAX_PAGE))
    if as_json:
        print_json(listed.model_dump(mode="json"))
        return
    rows = [
        [
            each.id,
            f"{each.created_at:%Y-%m-%d}",
            each.settings.kind,
            each.settings.label,
            set_name(each.settings.magnifications or []),
            f"{each.macro_f1:.3f}",
            "active" if each.active else "inactive" if each.usable else "of another recipe",
        ]
        for each in listed.items
    ]
    print_table(["Id", "Trained", "Kind", "Label", "Magnifications", "Macro F1", "State"], rows)


@commands.command()
def show(classifier_id: ClassifierId, report: ReportFile = None, as_json: AsJson = False) -> None:
    """Its scores on held-out patients."""
    show_classifier(open_archive(), classifier_id, report, as_json)


@commands.command()
def activate(classifier_id: ClassifierId) -> None:
    """Predict for every slide, now and as they are indexed."""
    activate_and_wait(open_archive(), classifier_id)


@commands.command()
def deactivate(classifier_id: ClassifierId) -> None:
    """Stop showing and computing its predictions."""
    from parfocal.training import classifiers

    classifiers.deactivate(open_archive(), classifier_id)


@commands.command()
def delete(classifier_id: ClassifierId) -> None:
    """Remove it and its predictions."""
    from parfocal.training.classifiers import delete_classifier

    delete_classifier(open_archive(), classifier_id)


def show_classifier(archive: "Archive", classifier_id: str, report: Path | None, as_json: bool) -> None:
    from parfocal.training import classifiers

    check_writable(report)
    with archive.read() as session:
        classifier = classifiers.get_classifier(session, classifier_id)
    if report:
        report.write_text(classifier.as_html(), encoding="utf-8")
    if as_json:
        print_json(classifier.model_dump(mode="json"))
        return
    rows = []
    for name, scores in classifier.scores.items():
        interval = scores.intervals["macro_f1"]
        figures = [f"{figure:.3f}" for figure in (scores.macro_f1, scores.weighted_f1, scores.mcc)]
        rows.append([name, figures[0], f"{interval.low:.3f} to {interval.high:.3f}", *figures[1:]])
    print_table(["Held-out patients", "Macro F1", "95 % interval", "Weighted F1", "MCC"], rows)
    for note in classifier.notes:
        say(note)
    if classifier.usable and not classifier.active:
        say(f"To use it: parfocal classifiers activate {classifier.id}")


def activate_and_wait(archive: "Archive", classifier_id: str) -> None:
    from parfocal.cli.waiting import wait_for_job, wait_for_subject
    from parfocal.jobs import kinds
    from parfocal.jobs.launch import embedded_workers
    from parfocal.training import classifiers

    job = classifiers.activate(archive, classifier_id).job
    with embedded_workers(archive.settings):
        wait_for_job(archive, job.id, "Predicting")
        wait_for_subject(archive, kinds.PREDICT, "Predicting")  # A large archive takes several jobs.
    say("The classifier is active.")
