"""A t-SNE map of the slides' single vectors."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from parfocal.search.entries import scale_of
from parfocal.search.evaluation.results import Point
from parfocal.search.evaluation.trials import Study
from parfocal_models.vectors import far_out

_MOST_POINTS = 1500


def tsne_map(study: Study) -> list[Point]:
    """Empty if the slides are too few, or all alike."""
    rows = [row for row, member in enumerate(study.members) if member.diagnosis]
    rows = rows[:: 1 + len(rows) // _MOST_POINTS]
    vectors = np.hstack([_medians(study, rows, each) for each in study.magnifications])
    if min(len(np.unique(vectors, axis=0)), vectors.shape[1]) < 5:
        return []
    usual = vectors[~far_out(vectors)]
    reduced = PCA(min(50, *usual.shape), random_state=0).fit(usual).transform(vectors)
    places = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=500, random_state=0).fit_transform(reduced)
    places = ((places - places.min(axis=0)) / np.ptp(places, axis=0)).astype(float).round(3)
    return [
        Point(x=x, y=y, site=study.members[row].site, diagnosis=study.members[row].diagnosis or "")
        for row, (x, y) in zip(rows, places, strict=True)
    ]


def _medians(study: Study, rows: list[int], magnification: int) -> np.ndarray:
    """Scaled as in a search. The average stands in for a missing one."""
    average: np.ndarray = np.mean(
        [each.medians[magnification] for each in study.descriptors if magnification in each.medians], 0
    )
    medians = np.stack([study.descriptors[row].medians.get(magnification, average) for row in rows])
    return np.asarray(medians * scale_of(magnification, study.scales))
