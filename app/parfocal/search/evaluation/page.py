"""A report as one HTML file, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jinja2 import Environment, PackageLoader, StrictUndefined

from parfocal.search.evaluation.scores import Interval, Scores

_MOST_CONFUSED = 40
_FIGURES = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "weighted_f1": "Weighted F1", "mcc": "MCC"}


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""
    shade: float = 0.0
    """From 0 to 1."""
    best: bool = False


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    upright_headings: bool = False


@dataclass(frozen=True)
class Scatter:
    points: Mapping[str, Sequence[tuple[float, float]]]
    """By the name in the legend. Both coordinates run from 0 to 1."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figures: Sequence[Table | Scatter] = field(default_factory=tuple)


def render(title: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    templates = Environment(
        loader=PackageLoader("parfocal.search.evaluation", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(title=title, notes=notes, sections=sections)


def figure(value: float, interval: Interval | None = None, best: bool = False) -> Cell:
    return Cell(f"{value:.3f}", f"{interval.low:.3f} to {interval.high:.3f}" if interval else "", best=best)


def scores_table(named: Mapping[str, Scores], heading: str = "") -> Table:
    """A row for each, with its intervals."""
    best = {name: max((getattr(scores, name) for scores in named.values()), default=0) for name in _FIGURES}
    rows: list[list[Cell | str]] = []
    for label, scores in named.items():
        values = {name: getattr(scores, name) for name in _FIGURES}
        cells = [figure(value, scores.intervals[name], value == best[name]) for name, value in values.items()]
        rows.append([label, Cell(f"{scores.slides:,}"), *cells])
    return Table([heading, "Slides", *_FIGURES.values()], rows)


def classes_table(named: Mapping[str, Scores], heading: str = "Diagnosis", measure: str = "f1") -> Table:
    """A row for each class and a column for each set of scores, holding `f1`, `recall` or `precision`."""
    rows: list[list[Cell | str]] = []
    for name in sorted({name for scores in named.values() for name in scores.classes}):
        found = [scores.classes.get(name) for scores in named.values()]
        slides = max(each.slides for each in found if each)
        rows.append([name, Cell(f"{slides:,}"), *compared([getattr(each, measure, None) for each in found])])
    return Table([heading, "Slides", *named], rows)


def compared(shares: Sequence[float | None]) -> list[Cell]:
    """Shares side by side as percentages, the highest marked."""
    best = max((share for share in shares if share is not None), default=None)
    return [
        Cell("" if share is None else f"{100 * share:.1f}", shade=(share or 0) ** 3 / 2, best=share == best)
        for share in shares
    ]


def confusion_table(scores: Scores) -> Table:
    """Rows are the truth. Beyond the commonest classes, predictions are summed under "Other"."""
    names = sorted(sorted(scores.classes, key=lambda name: -scores.classes[name].slides)[:_MOST_CONFUSED])
    column_of: dict[str | None, int] = {name: place for place, name in enumerate([*names, None])}
    counts: Counter[tuple[str, int]] = Counter()
    for truth, predicted, slides in scores.confusion:
        counts[truth, column_of.get(predicted, len(column_of))] += slides
    headings = [*names, "None", "Other"]
    columns = sorted({*range(len(names)), *(column for _, column in counts)})
    rows: list[list[Cell | str]] = []
    for name in names:
        row = [counts[name, column] for column in columns]
        rows.append([name, *(Cell(str(n or ""), shade=(n / scores.classes[name].slides) ** 0.5) for n in row)])
    return Table(["Truth", *(headings[column] for column in columns)], rows, upright_headings=True)
