import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from parfocal.archive.bags import Bag
from parfocal_models.classifiers import barcode, mil
from parfocal_models.classifiers.bags import containing_tiles
from parfocal_models.classifiers.classifier import Classifier, calibrated, calibration_error, fit_temperature
from parfocal_models.classifiers.cross_validation import CrossValidation
from parfocal_models.classifiers.method import TrainingSet
from parfocal_models.errors import ModelError
from parfocal_models.training.runs import TrainingRun
from parfocal_models.training.settings import ClassifierSettings
from parfocal_models.training.splits import ClassLabels, median_frequency_weights


def grid(size, count):
    return np.array([(x * size, y * size, size) for y in range(count) for x in range(count)], np.int32)


def slide_with_focus(seed, has_focus):
    """The first three tiles of 36 differ in a slide that has a focus."""
    features = np.random.default_rng(seed).normal(size=(36, 12))
    features[:3, :4] += 4 * has_focus
    return {20: Bag(features.astype(np.float16), grid(224, 6))}


def focus_study(kind, count=60):
    slides = [slide_with_focus(seed, seed % 2) for seed in range(count)]
    labels = ClassLabels.of(["clear", "focus"] * (count // 2), list(map(str, range(count))))
    return CrossValidation(slides, labels, "key", ClassifierSettings(kind=kind, repeats=1))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 14)), min_size=1, max_size=60), st.integers(0, 99))
def test_a_split_never_parts_a_patient(slides, seed):
    slides += [("a", 20), ("a", 21)]
    labels = ClassLabels.of([label for label, _ in slides], [str(patient) for _, patient in slides])
    kept, held_out = labels.split(seed)
    assert sorted([*kept, *held_out]) == list(range(len(slides)))
    assert not {labels.patients[slide] for slide in kept} & {labels.patients[slide] for slide in held_out}


def test_a_split_is_stratified_and_follows_its_seed():
    labels = ClassLabels.of(["common"] * 100 + ["rare"] * 3, list(map(str, range(103))))
    assert np.bincount(labels.targets[labels.split(0)[1]]).tolist() == [20, 1]
    assert labels.split(0)[1].tolist() == labels.split(0)[1].tolist() != labels.split(1)[1].tolist()
    assert np.bincount(labels.targets[labels.undersampled(np.arange(103), 10, seed=0)]).tolist() == [10, 3]


def test_median_frequency_weights_leave_absent_classes_out():
    weights = median_frequency_weights(np.repeat([0, 1, 3], [10, 40, 200]), 4)
    assert weights.tolist() == pytest.approx([4, 1, 0, 0.2])


def test_tiles_link_in_the_grid_and_the_concentric_layout():
    fine, coarse = grid(224, 8), grid(896, 2)
    linked = coarse[containing_tiles(Bag(None, fine), Bag(None, coarse))]
    assert (linked[:, :2] == fine[:, :2] // 896 * 896).all()
    around = fine[::-1] + np.array([-336, -336, 672])
    assert containing_tiles(Bag(None, fine), Bag(None, around)).tolist() == list(range(63, -1, -1))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_attention_ignores_the_order_of_tiles_and_the_other_bags(sizes):
    torch.manual_seed(0)
    random, network = np.random.default_rng(sizes), mil.GatedAttention(torch.zeros(6), torch.eye(6), 16, 3).eval()
    bags = [random.normal(size=(size, 6)) for size in sizes]
    together, attention = network(bags)
    torch.testing.assert_close(together, torch.cat([network([random.permutation(bag)])[0] for bag in bags]))
    assert [part.sum().item() for part in attention.split(sizes)] == pytest.approx([1] * len(sizes))


def test_temperature_corrects_overconfidence():
    random = np.random.default_rng(0)
    honest = 2 * random.normal(size=(4000, 4))
    targets = (honest + random.gumbel(size=honest.shape)).argmax(1)
    temperature = fit_temperature(3 * honest, targets)
    assert temperature == pytest.approx(3, rel=0.05)
    right = honest.argmax(1) == targets
    before, after = (calibration_error(calibrated(3 * honest, each).max(1), right) for each in (1, temperature))
    assert after < 0.03 < 0.1 < before


def test_a_few_right_answers_do_not_make_a_classifier_certain():
    logits = 9 * np.eye(2, dtype=np.float32)[[0, 1, 0, 1]]
    assert calibrated(logits, fit_temperature(logits, np.array([0, 1, 0, 1]))).max() < 0.95


@pytest.mark.parametrize("kind", ["mil", "barcode"])
def test_a_small_focus_is_found_and_shown(kind, tmp_path):
    study = focus_study(kind)
    [trial] = study.trials([20], TrainingRun(tmp_path))[(20,)]
    assert not set(trial.trained_on) & set(trial.tested_on)
    assert (trial.probabilities.argmax(1) == study.labels.targets[trial.tested_on]).mean() > 0.9

    classifier = Classifier.from_safetensors(trial.classifier.to_safetensors())
    probabilities, evidence = classifier.predict(slide_with_focus(999, True), "key")
    assert list(probabilities) == ["focus", "clear"]
    assert sum(probabilities.values()) == pytest.approx(1)
    shown = [max(evidence.attention, key=lambda tile: tile[3])[:3]] if kind == "mil" else evidence.clusters[0].examples
    assert set(shown) & set(map(tuple, grid(224, 6)[:3].tolist()))
    with pytest.raises(ModelError, match="another recipe"):
        classifier.predict(slide_with_focus(999, True), "another key")


def test_an_interrupted_fit_ends_with_the_very_same_weights(tmp_path):
    study = focus_study("mil", count=70)
    training = TrainingSet(study.slides, study.labels.targets, np.ones(2, np.float32), [20])
    candidate, resumed = mil.MilCandidate(4, 16, 1, mixup=True), []

    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mil.fit(training, candidate, TrainingRun(tmp_path / "broken", report=interrupt, checkpoint_every_s=0))
    arrays = mil.fit(training, candidate, TrainingRun(tmp_path / "broken", report=resumed.append))
    assert resumed[0] > 0.5
    np.testing.assert_equal(arrays, mil.fit(training, candidate, TrainingRun(tmp_path / "whole")))


def test_the_barcode_learns_many_small_classes(tmp_path):
    random, classes = np.random.default_rng(0), 100
    centres, targets = 4 * random.normal(size=(classes, 8)), np.tile(np.arange(classes), 4)
    slides = [{20: Bag((centres[each] + random.normal(size=(8, 8)) / 4).astype(np.float16))} for each in targets]
    known = TrainingSet(slides[classes:], targets[classes:], np.ones(classes, np.float32), [20])
    model = barcode.BarcodeModel(barcode.fit(known, barcode.CANDIDATES[0], TrainingRun(tmp_path)), [20])
    assert (model.logits(slides[:classes]).argmax(1) == targets[:classes]).mean() > 0.8
