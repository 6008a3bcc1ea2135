"""Working on an archive inside the test's own process, which spares starting workers."""

import numpy as np
from fastapi.testclient import TestClient

from parfocal.access.keys import create_key
from parfocal.api.app import create_app
from parfocal.archive.bags import Bag
from parfocal.archive.recipes import adopt_recipe
from parfocal.archive.status import mark_ready
from parfocal.db.base import new_id
from parfocal.db.tables import Slide
from parfocal.index.searchable import make_searchable
from parfocal.metadata.refreshing import refresh_metadata
from parfocal.metadata.statements import add_statements
from parfocal_models.recipes import imported_recipe
from parfocal_workers.runtime.runner import run_next


def run_jobs(archive, lane="bulk"):
    while run_next(archive, lane):
        pass


def client_for(archive, role="admin"):
    with archive.write() as session:
        key = create_key(session, f"a {role}", role)
    headers = {"Authorization": f"Bearer {key}"}
    return TestClient(create_app(archive), base_url="http://testserver/api/v1", headers=headers)


def set_metadata(session, said, source="edit"):
    """For pairs of a slide and its fields."""
    add_statements(session, source, said := list(said))
    refresh_metadata(session, [slide.key for slide, _ in said])


def add_bags(archive, name, features, **metadata):
    """Store a slide with these features by magnification, and return its id."""
    recipe = imported_recipe("test")
    with archive.write() as session:
        adopt_recipe(session, recipe)
        slide = Slide(name=name, origin="import", fingerprint=new_id())
        session.add(slide)
        set_metadata(session, [(slide, metadata)], "edit")
        bags = {magnification: Bag(np.asarray(bag, np.float16)) for magnification, bag in features.items()}
        make_searchable(session, recipe.key, [(slide, bags)])
        mark_ready(session, slide)
    return slide.id


def features_near(centre, seed, magnifications=(5, 10, 20), patches=12, dimensions=48):
    """Bags that resemble those with the same `centre`."""
    middle, noise = np.random.default_rng(centre).normal(size=dimensions), np.random.default_rng([centre, seed])
    return {each: middle + 0.3 * noise.normal(size=(patches, dimensions)) for each in magnifications}
