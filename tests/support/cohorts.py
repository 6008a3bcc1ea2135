"""Constructed archives with known structure, for testing evaluation and the learned metric."""

from dataclasses import replace

import numpy as np

from parfocal.archive.bags import Bag
from parfocal.archive.recipes import adopt_recipe
from parfocal.archive.status import mark_ready
from parfocal.db.tables import Slide
from parfocal.index.generations import Generation
from parfocal.index.searchable import make_searchable
from parfocal.search.entries import fit_scales
from parfocal.search.evaluation.cohort import Member
from parfocal.search.evaluation.trials import Study
from parfocal_models.hashing import fit_hasher
from parfocal_models.metric.fitting import Summaries
from parfocal_models.metric.summaries import fit_summarizer
from parfocal_models.recipes import imported_recipe
from tests.support.archives import set_metadata

DIMENSIONS = 24


def direction(*seed):
    return np.random.default_rng(seed).normal(size=DIMENSIONS)


def bag(random, centre, patches=10):
    return (centre + 0.3 * random.normal(size=(patches, DIMENSIONS))).astype(np.float16)


def member(key, patient, diagnosis, **labels):
    return Member(key, np.random.default_rng(key).bytes(16).hex(), patient, diagnosis, **labels)


def stained(patients=120, diagnoses=4, magnifications=(20,), staining=1.0, first=0):
    """One slide a patient. The diagnosis shows faintly, under staining that varies widely along a few directions."""
    random, stains = np.random.default_rng(first), np.stack([direction(1, each) for each in range(6)])
    slides = []
    for key in range(first, first + patients):
        kind = key % diagnoses
        labels = {"site": f"Site {kind // 2}", "institution": f"Hospital {key // diagnoses % 6}"}
        centres = {
            at: 0.5 * direction(2, kind, at) + staining * random.normal(size=6) @ stains for at in magnifications
        }
        slides.append((member(key, key, f"D{kind}", **labels), {at: bag(random, centres[at]) for at in centres}))
    return slides


def best_seen_at(sites, patients=60):
    """Each site's diagnoses show at one magnification. At the others, every slide looks its own way."""
    random, slides = np.random.default_rng(0), []
    for place, (site, telling) in enumerate(sites.items()):
        for key in range(place * patients, (place + 1) * patients):
            kind = 3 * place + key % 3
            centres = {at: direction(3, kind) / 6 if at == telling else direction(4, key, at) for at in (5, 10, 20)}
            slides.append((member(key, key, f"D{kind}", site=site), {at: bag(random, centres[at]) for at in centres}))
    return slides


def shuffled(slides):
    """The same slides with their patients' diagnoses dealt out at random."""
    of_patient = {each.patient: each.diagnosis for each, _ in slides}
    dealt = dict(zip(of_patient, np.random.default_rng(1).permutation(list(of_patient.values())).tolist(), strict=True))
    return [(replace(each, diagnosis=dealt[each.patient]), bags) for each, bags in slides]


def study_from(slides):
    magnifications = sorted({at for _, bags in slides for at in bags})
    patches = {at: np.concatenate([bags[at] for _, bags in slides if at in bags], dtype="f4") for at in magnifications}
    generation = Generation("", {at: fit_hasher(patches[at][:1000]) for at in patches})
    summaries = Summaries({at: fit_summarizer(patches[at]) for at in patches}, len(slides))
    for _, bags in slides:
        summaries.add(summaries.summarize(bags))
    descriptors = [generation.describe(bags) for _, bags in slides]
    medians = {at: np.stack([each.medians[at] for each in descriptors if at in each.medians]) for at in patches}
    return Study([each for each, _ in slides], descriptors, fit_scales(medians), summaries)


def store(archive, slides):
    """Add the slides to an archive, and return their ids."""
    recipe, stored = imported_recipe("test"), []
    with archive.write() as session:
        adopt_recipe(session, recipe)
        for each, bags in slides:
            slide = Slide(name=f"slide {each.key}", origin="import", fingerprint=each.fingerprint)
            session.add(slide)
            labels = {name: getattr(each, name) for name in ("diagnosis", "site", "institution")}
            patient = None if each.patient is None else f"P-{each.patient}"
            set_metadata(session, [(slide, {**labels, "patient": patient})])
            stored.append((slide, {at: Bag(features) for at, features in bags.items()}))
        make_searchable(session, recipe.key, stored)
        for slide, _ in stored:
            mark_ready(session, slide)
    return [slide.id for slide, _ in stored]
