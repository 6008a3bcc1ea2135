"""A deleted slide is blanked inside the snapshot, which goes on answering."""

import faiss
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parfocal.search import snapshot
from parfocal.search.columns import descriptor_columns
from parfocal.search.erasure import erase
from parfocal.search.index import Index
from parfocal.search.query import Scope
from tests.support.entries import MAGNIFICATIONS, clustered_entries

SLIDES = clustered_entries(120, lacking=0.2)
SCALES = dict.fromkeys(MAGNIFICATIONS, 1.0)


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    monkeypatch.setattr(snapshot, "_BLOCK_BYTES", 1000)


def answers(index, query):
    methods = "single", "multi", "learned"
    return [index.search(query.descriptor, method, MAGNIFICATIONS, 5, Scope()) for method in methods]


def stand_ins(folder):
    arrays, _ = snapshot.read(folder)
    indexes = [faiss.deserialize_index(array) for name, array in arrays.items() if name.count(":") == 1]
    return [index.reconstruct_n().reshape(-1, len(SLIDES), index.d) for index in indexes]


@settings(max_examples=10)
@given(st.sets(st.sampled_from(range(len(SLIDES))), min_size=1, max_size=8))
def test_nothing_is_left_of_the_slides_and_the_rest_are_untouched(tmp_path_factory, keys):
    folder = tmp_path_factory.mktemp("snapshot")
    Index.build(SLIDES, SCALES, folder, shortlist_from=1)
    expected = stand_ins(folder)

    erase(folder, keys)

    data = (folder / snapshot.FILE_NAME).read_bytes()
    for slide in SLIDES:
        kept = [rows.tobytes() in data for rows in descriptor_columns(slide.descriptor).values()]
        assert set(kept) == {slide.key not in keys}
    assert len(expected) == 11
    for before, after in zip(expected, stand_ins(folder), strict=True):
        before[:, list(keys)] = 0
        assert (before == after).all()
    fresh = Index.build([slide for slide in SLIDES if slide.key not in keys], SCALES)
    assert answers(Index.open(folder), SLIDES[min(keys)]) == answers(fresh, SLIDES[min(keys)])


def test_a_search_that_began_before_the_erasure_leaves_the_slide_out(tmp_path):
    mapped = Index.build(SLIDES, SCALES, tmp_path)
    erase(tmp_path, [3])
    for method in ("single", "multi", "learned"):
        hits = mapped.search(SLIDES[3].descriptor, method, MAGNIFICATIONS, len(SLIDES), Scope()).hits
        assert hits
        assert 3 not in [hit.key for hit in hits]


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_erasing_never_makes_a_damaged_snapshot_look_sound(tmp_path_factory, where, in_the_table):
    folder = tmp_path_factory.mktemp("snapshot")
    Index.build(SLIDES[:3], SCALES, folder)
    path = folder / snapshot.FILE_NAME
    data = bytearray(path.read_bytes())
    first = data.index(b'{"format"') if in_the_table else 0
    data[first + int(where * (len(data) - first))] ^= 1
    path.write_bytes(data)
    erase(folder, [1])
    assert Index.open(folder) is None
