"""Scores for what a trainer predicted."""

from parfocal.search.evaluation.scores import Scores, score
from parfocal_models.training.splits import ClassLabels, Indices


def scores_of(labels: ClassLabels, slides: Indices, predicted: Indices) -> Scores:
    truth, said = ([labels.classes[target] for target in targets] for targets in (labels.targets[slides], predicted))
    return score(truth, said, [labels.patients[slide] for slide in slides])
