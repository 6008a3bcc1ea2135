from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parfocal.search.evaluation.cohort import dealt, sampled
from parfocal.search.evaluation.cross_validation import advise
from parfocal.search.evaluation.protocol import evaluate
from parfocal.search.evaluation.results import EvaluationRequest
from parfocal.search.evaluation.trials import Trial
from tests.support.cohorts import bag, best_seen_at, direction, member, shuffled, stained, study_from


def accuracies(study, **request):
    return {run.method: run.diagnosis.plurality.accuracy for run in evaluate(study, EvaluationRequest(**request)).runs}


@pytest.fixture(scope="module")
def cases():
    """Forty cases of 20 slides: 10 of tumour, 5 rescans of those, 5 margins. Nothing in them tells the diagnosis."""
    random, slides = np.random.default_rng(0), []
    for patient in range(40):
        own = direction(6, patient)
        tumour = [bag(random, own) for _ in range(10)]
        rescans = [each + np.float16(0.01) for each in tumour[:5]]
        margins = [bag(random, own / 2 + direction(7)) for _ in range(5)]
        for place, features in enumerate([*tumour, *rescans, *margins]):
            # Some patients were seen at two hospitals.
            labels = {"inherited": place >= 15, "institution": f"H{(patient + (place == 0 and patient < 6)) % 7}"}
            slides.append((member(len(slides), patient, f"D{patient % 4}", **labels), {20: features}))
    return study_from(slides)


def test_a_patients_own_slides_win_no_vote_and_teach_nothing(cases):
    assert max(accuracies(cases).values()) < 0.42  # Chance is 0.25, from only 40 patients.
    flattered = evaluate(cases, EvaluationRequest(method="single", exclude="slide"))
    assert flattered.runs[0].diagnosis.hit_rates[1].rate == 1
    assert "may flatter" in flattered.notes[0]


@pytest.mark.parametrize("method", ["single", "multi", "learned"])
def test_one_patient_cannot_fill_a_vote(cases, method):
    trial = Trial(cases, "patient")
    findings = trial.search(method, np.arange(0, 800, 13), trial.usable, 3)
    for row, found in findings[(20,)].items():
        assert len({cases.members[each].patient for each in [row, *found.rows]}) == 4
        assert sum(vote.count for vote in trial.votes(trial.ballots(findings, method, row, {20: 1}, 3))) == 3


@pytest.mark.parametrize(
    ("exclude", "unseen", "apart"),
    [
        ("patient", False, []),
        ("slide", False, []),
        ("institution", False, ["institution"]),
        ("patient", True, ["diagnosis"]),
    ],
)
def test_no_fold_is_taught_by_what_it_holds(cases, exclude, unseen, apart):
    trial = Trial(cases, exclude, unseen)
    for fold in set(trial.folds):
        held_out, teachers = np.flatnonzero(trial.folds == fold), np.flatnonzero(trial.training_slides(fold))
        assert len(teachers) > 400
        for field in ["patient", *apart]:
            values = np.array([getattr(each, field) for each in cases.members])
            assert not set(values[held_out]) & set(values[teachers])


def test_a_slides_label_does_not_change_what_it_finds():
    slides = stained()
    relabelled = [(replace(slides[0][0], diagnosis="D1", institution="Elsewhere"), slides[0][1]), *slides[1:]]
    first, second = Trial(study_from(slides), "patient"), Trial(study_from(relabelled), "patient")
    second.folds = first.folds
    assert first.search("learned", np.array([0]), first.usable, 10) == second.search(
        "learned", np.array([0]), first.usable, 10
    )


@pytest.mark.parametrize("exclude", ["patient", "institution"])
def test_shuffled_labels_come_out_at_chance(exclude):
    slides = stained(400)
    assert accuracies(study_from(slides), method="learned", exclude=exclude)["learned"] > 0.9
    for accuracy in accuracies(study_from(shuffled(slides)), exclude=exclude).values():
        assert accuracy == pytest.approx(0.25, abs=0.07)


def test_shuffled_labels_earn_no_advice():
    advice = advise(study_from(shuffled(best_seen_at({"Kidney": 5, "Lung": 20}))))
    assert advice.preferred == ["single"]
    assert not any(its.sites for its in advice.methods.values())


@given(st.lists(st.integers(0, 20), min_size=1, max_size=80))
def test_folds_keep_groups_whole_and_are_as_even_as_they_allow(groups):
    folds = dealt(groups, [f"D{group % 3}" for group in groups])
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert np.ptp(np.bincount(folds, minlength=5)) <= max(Counter(groups).values())


def test_a_sample_keeps_rare_diagnoses_and_many_patients():
    common = [member(key, key // 20, "Common") for key in range(4000)]
    rare = [member(key, key, "Rare") for key in range(4000, 4003)]
    everyone = [*common, *rare, *(member(key, key, None) for key in range(5000, 6000))]
    chosen = sampled(everyone, 50)
    assert Counter(each.diagnosis for each in chosen) == {"Common": 47, "Rare": 3}
    assert len({each.patient for each in chosen}) == 50
    assert sampled(reversed(everyone), 50) == chosen
