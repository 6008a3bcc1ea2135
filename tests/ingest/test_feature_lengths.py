"""Features on another scale are refused, and those that an earlier release stored spoil no fit."""

import numpy as np
import pytest
from sqlalchemy import select

from parfocal.db.tables import Job, Slide
from parfocal.index.generations import active_generation, load_generation
from parfocal.index.refits import request_refit
from parfocal.ingest.features import importing
from parfocal.ingest.features.importing import find_feature_files, import_features
from parfocal.jobs.queue import enqueue
from parfocal_models.training.runs import TrainingRun
from parfocal_models.training.settings import ClassifierSettings
from parfocal_workers.jobs.training.cohorts import settled_cohort
from tests.support.archives import add_bags, features_near, run_jobs
from tests.support.operations import command


def good(number, patches=40):
    return features_near(number % 3, number, (20,), patches)[20]


def with_peak(bag):
    bag[0, 0] = 60_000
    return bag


ODD = {
    "times 255": lambda bag: bag * 255,
    "over 255": lambda bag: bag / 255,
    "of length one": lambda bag: bag / np.linalg.norm(bag, axis=1, keepdims=True),
    "one peak": with_peak,
    "zeros": lambda bag: bag * 0,
}


def imported(archive, folder, bags):
    """The names of the refused files, with their codes."""
    folder.mkdir()
    for name, bag in bags.items():
        np.save(folder / name, bag)
    refused = import_features(archive, find_feature_files(folder), "test", 20, lambda _: None).refused
    with archive.read() as session:
        return {session.get_one(Slide, key).name: error.code for key, error in refused.items()}


@pytest.mark.parametrize("kind", ODD)
def test_an_odd_file_is_refused_wherever_it_comes(archive, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(importing, "_BATCH_SLIDES", 2)
    odd = {name: ODD[kind](good(7)) for name in ("a first", "a whole batch", "z last")}
    code = "bad_features" if kind == "zeros" else "wrong_scale"
    assert imported(archive, tmp_path / "1", odd | {f"m{n}": good(n) for n in range(6)}) == dict.fromkeys(odd, code)
    many = {f"later {n}": ODD[kind](good(n)) for n in range(20)}
    assert imported(archive, tmp_path / "2", many | {"fine": good(9)}) == dict.fromkeys(many, code)


def test_an_odd_file_that_came_alone_does_not_keep_the_right_ones_out(archive, tmp_path):
    assert imported(archive, tmp_path / "1", {"odd": good(0) * 255}) == {}
    assert imported(archive, tmp_path / "2", {f"m{n}": good(n) for n in range(4)}) == {}
    [finding] = command(archive, "verify", "--deep", "--json", status=1)["findings"]
    assert (finding["code"], len(finding["examples"])) == ("wrong_scale", 1)


def test_features_may_vary_as_much_as_a_resnets_do(open_archive, tmp_path):
    bags = {f"m{n}": good(n) * factor for n, factor in enumerate([0.5, 1, 1, 1, 2.5])}
    assert imported(open_archive(), tmp_path / "1", bags) == {}


def fitted(archive):
    with archive.read() as session:
        generation = load_generation(session, active_generation(session))
    return generation.hashers[20].mean, generation.scales[20]


@pytest.mark.parametrize("slides", [4, 30])
@pytest.mark.parametrize("kind", ["times 255", "one peak", "zeros"])
def test_a_stored_odd_bag_changes_no_fit_even_if_it_has_most_patches(open_archive, tmp_path, kind, slides):
    clean, mixed = open_archive(home=tmp_path / "clean"), open_archive(home=tmp_path / "mixed")
    add_bags(mixed, "odd", {20: ODD[kind](good(99, patches=2000))})
    for archive in (clean, mixed):
        for number in range(slides):
            add_bags(archive, f"m{number}", {20: good(number)})
        if slides > 8:
            run_jobs(archive)
    (mean, scale), (mixed_mean, mixed_scale) = fitted(clean), fitted(mixed)
    assert np.allclose(mean, mixed_mean, atol=1e-3)
    assert mixed_scale == pytest.approx(scale, rel=1e-3)


@pytest.mark.parametrize(("factor", "refits"), [(1, 1), (255, 2)])
def test_the_check_after_an_upgrade_refits_only_an_archive_with_an_odd_bag(archive, factor, refits):
    for number in range(5):
        add_bags(archive, f"m{number}", {20: good(number) * (1 if number else factor)})
    for queue in (request_refit, lambda session: enqueue(session, "check_features")):
        with archive.write() as session:
            queue(session)
        run_jobs(archive)
    with archive.read() as session:
        assert session.scalars(select(Job.status).filter_by(kind="refit")).all() == ["succeeded"] * refits


def test_no_classifier_is_trained_on_an_odd_bag(open_archive, tmp_path):
    archive = open_archive()
    for number in range(31):
        features = {20: good(number) * (1 if number else 255)}
        add_bags(archive, f"m{number}", features, patient=f"P{number}", diagnosis=f"Kind {number % 3}")
    cohort, _ = settled_cohort(
        archive, ClassifierSettings(kind="mil"), TrainingRun(tmp_path / "run", 0, lambda _: None)
    )
    assert len(cohort.members) == 30
    assert "another scale: 1" in cohort.notes[-1]
