"""What `train` and `classifiers` do, kept apart so that `--help` loads none of it."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.cli.opening import open_archive
from parfocal.cli.options import options_checked
from parfocal.cli.output import print_json, print_table, say
from parfocal.cli.searching import grouped, numbers
from parfocal.cli.waiting import wait_for_job
from parfocal.db.base import Json
from parfocal.db.paging import Paging
from parfocal.db.tables.jobs import Job
from parfocal.errors import InvalidInput
from parfocal.jobs.launch import embedded_workers
from parfocal.jobs.queue import UNFINISHED
from parfocal.search.evaluation.results import set_name
from parfocal.settings import MAX_PAGE
from parfocal.training import classifiers
from parfocal.training.predictions import PREDICT_JOB
from parfocal.training.starting import start_training
from parfocal_models.training.settings import TrainingSettings


def train_classifier(asked: dict[str, Any], then_activate: bool, report: Path | None, as_json: bool) -> None:
    settings, archive = _settings(asked, report), open_archive()
    classifier_id = _trained(archive, settings)["classifier_id"]
    if then_activate:
        activate(archive, classifier_id)
    show_classifier(archive, classifier_id, report, as_json)


def train_network(asked: dict[str, Any], report: Path | None, as_json: bool) -> None:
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


def show_classifier(archive: Archive, classifier_id: str, report: Path | None, as_json: bool) -> None:
    _check_writable(report)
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


def list_classifiers(as_json: bool) -> None:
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


def activate(archive: Archive, classifier_id: str) -> None:
    job_id: str | None = classifiers.activate(archive, classifier_id).job.id
    with embedded_workers(archive.settings):
        while job_id:  # A large archive takes several jobs.
            wait_for_job(archive, job_id, "Predicting")
            with archive.read() as session:
                job_id = session.scalar(select(Job.id).where(Job.subject == PREDICT_JOB, UNFINISHED))
    say("The classifier is active.")


def _settings(asked: dict[str, Any], report: Path | None) -> TrainingSettings:
    _check_writable(report)
    if "magnifications" in asked:
        asked["magnifications"] = numbers(asked["magnifications"], "--magnifications")
    if "filters" in asked:
        asked["filters"] = grouped(asked["filters"])
    if "base" in asked and Path(asked["base"]).exists():  # The worker runs in another folder.
        asked["base"] = str(Path(asked["base"]).resolve())
    with options_checked(depth=1):
        return TypeAdapter[TrainingSettings](TrainingSettings).validate_python(asked)


def _check_writable(report: Path | None) -> None:
    if report and not os.access(report.parent, os.W_OK):
        raise InvalidInput("invalid_request", f"--report: {report.parent} is not a folder that you can write to.")


def _trained(archive: Archive, settings: TrainingSettings) -> Json:
    job = start_training(archive, settings)
    with embedded_workers(archive.settings):
        return wait_for_job(archive, job.id, "Training").result or {}
