"""Made-up entries for an index, and the search methods stated in plain numpy."""

import numpy as np

from parfocal.search.entries import Descriptor, Entry

MAGNIFICATIONS = (5, 10, 20)


def entry(key, medians=None, codes=None, learned=None, fingerprint=None, **labels):
    vectors = {each: np.asarray(vector, np.float32) for each, vector in (medians or {}).items()}
    return Entry(
        key, fingerprint or f"{key * 2654435761 % 2**32:08x}", labels, Descriptor(vectors, codes or {}, learned)
    )


def clustered_entries(count, first_key=0, patches=6, dimensions=40, lacking=0.0):
    """Slides along a few shared directions, so that near ones exist. Two make a patient, and one in 7 is a kidney."""
    axes = np.random.default_rng(0).normal(size=(6, 128 + dimensions))
    random = np.random.default_rng([1, first_key])
    entries = []
    for key, centre in enumerate(random.normal(size=(count, 6)) @ axes, first_key):
        has = [each for each in MAGNIFICATIONS if random.random() >= lacking] or [5]
        points = {each: centre + 0.5 * random.normal(size=(patches, len(centre))) for each in has}
        entries.append(
            entry(
                key,
                medians={each: bag[0, 128:] for each, bag in points.items()},
                codes={each: np.packbits(bag[:, :128] > 0, axis=1) for each, bag in points.items()},
                learned=centre[-16:].astype(np.float32),
                group=f"patient {key // 2}",
                site="Lung" if key % 7 else "Kidney",
                vote="abc"[key % 3],
            )
        )
    return entries


def hamming_distances(query, codes):
    return np.unpackbits(query[:, None] ^ codes[None], axis=2).sum(axis=2)


def median_of_mins(query, codes):
    return np.median(hamming_distances(query, codes).min(axis=1))


def keys_of(ranking):
    return [hit.key for hit in ranking.hits]
