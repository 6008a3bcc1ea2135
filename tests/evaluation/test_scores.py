import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from parfocal.search.evaluation.page import Section, classes_table, confusion_table, render, scores_table
from parfocal.search.evaluation.scores import score

slides = st.tuples(st.sampled_from("abcd"), st.sampled_from([*"abce", None]), st.integers(0, 5))


@pytest.mark.filterwarnings("ignore:A single label", "ignore:The number of unique classes")
@given(st.lists(slides, min_size=1, max_size=40))
def test_figures_equal_scikit_learns(rows):
    truth, predicted, patients = zip(*rows, strict=True)
    scores, said, names = score(truth, predicted, patients), [each or "none" for each in predicted], sorted(set(truth))
    f1 = metrics.f1_score(truth, said, labels=names, average=None)
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(truth, said))
    assert scores.macro_f1 == pytest.approx(f1.mean())
    assert scores.weighted_f1 == pytest.approx(metrics.f1_score(truth, said, labels=names, average="weighted"))
    assert scores.mcc == pytest.approx(metrics.matthews_corrcoef(truth, said))
    assert [each.f1 for each in scores.classes.values()] == pytest.approx(f1)
    assert sorted((a, b or "") for a, b, count in scores.confusion for _ in range(count)) == sorted(
        (a, b or "") for a, b, _ in rows
    )


def test_more_slides_of_the_same_patients_do_not_narrow_an_interval():
    truth, predicted, patients = ["a", "b"] * 50, ["a", "b", "a", "a", "a"] * 20, list(range(100))
    once = score(truth, predicted, patients)
    assert score(truth * 20, predicted * 20, patients * 20).intervals["accuracy"] == once.intervals["accuracy"]
    width = once.intervals["accuracy"].high - once.intervals["accuracy"].low
    assert width == pytest.approx(2 * 1.96 * np.sqrt(once.accuracy * (1 - once.accuracy) / 100), rel=0.15)


def test_labels_stay_text_in_a_report():
    name = '<script src="x">&'
    named = {name: score([name, "b"], ["b", name], [0, 1])}
    html = render(name, [name], [Section(name, name, [scores_table(named), classes_table(named)])])
    html += render("", [], [Section("", figures=[confusion_table(named[name])])])
    assert "<script" not in html
    assert "&lt;script" in html


def test_a_confusion_matrix_of_many_classes_stays_small_and_loses_no_slide_of_its_rows():
    truth = [f"D{each % 500:03}" for each in range(1040)]
    table = confusion_table(score(truth, [None, *reversed(truth[1:])], range(1040)))
    assert table.headings[-2:] == ["None", "Other"]
    assert [sum(int(cell.text or 0) for cell in row[1:]) for row in table.rows] == [3] * 40
