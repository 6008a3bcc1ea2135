"""Counting the diagnoses of the best hits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from parfocal.search.entries import GROUP, VOTE, Labels
from parfocal.search.query import Vote


def tally(lists: Iterable[tuple[Sequence[Labels], float]]) -> list[Vote]:
    """Pools weighted lists of hits, each nearest first. A group votes once in a list, by its nearest slide that may."""
    weights: defaultdict[str, float] = defaultdict(float)
    places: defaultdict[str, list[int]] = defaultdict(list)
    for hits, weight in lists:
        voted: set[str | int] = set()
        for place, labels in enumerate(hits):
            voter = labels.get(GROUP) or place
            if (diagnosis := labels.get(VOTE)) and voter not in voted:
                voted.add(voter)
                weights[diagnosis] += weight
                places[diagnosis].append(place)
    leading = sorted(places, key=lambda diagnosis: (-round(weights[diagnosis], 9), sorted(places[diagnosis])))
    return [Vote(diagnosis, len(places[diagnosis])) for diagnosis in leading]
