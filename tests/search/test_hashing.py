import faiss
import numpy as np
import pytest

from parfocal_models.errors import ModelError
from parfocal_models.hashing import BITS, fit_hasher, itq
from tests.support.entries import hamming_distances


def patches(count, dimensions, seed=0):
    random = np.random.default_rng(seed)
    return (5 + random.normal(size=(count, dimensions)) / np.arange(1, dimensions + 1) ** 0.5).astype(np.float32)


@pytest.mark.parametrize("method", ["tuned", "itq", "snrq"])
@pytest.mark.parametrize(("count", "dimensions"), [(1, 384), (2, 8), (100, 200), (600, 8), (600, 200)])
def test_any_amount_of_data_gives_a_hash_that_finds_a_disturbed_patch(method, count, dimensions):
    hasher, unseen = fit_hasher(patches(count, dimensions), method), patches(30, dimensions, seed=1)
    codes, disturbed = hasher.encode(unseen), hasher.encode(unseen + 0.02 * (patches(30, dimensions, seed=2) - 5))
    assert (codes.shape, codes.dtype) == ((30, 16), np.uint8)
    assert hamming_distances(disturbed, codes).argmin(axis=1).tolist() == list(range(30))


@pytest.mark.parametrize("method", ["itq", "snrq"])
def test_bits_are_balanced_and_depend_on_neither_units_nor_chance(method):
    features = patches(700, 160)
    codes = fit_hasher(features, method).encode(features)
    assert np.abs(np.unpackbits(codes, axis=1).mean(axis=0) - 0.5).max() < 0.1
    assert len(np.unique(np.unpackbits(codes, axis=1), axis=1).T) == 128
    assert np.array_equal(fit_hasher(features / 1024, method).encode(features / 1024), codes)


def test_itq_never_moves_away_from_the_corners():
    points = patches(300, 40) - 5
    losses = [np.square(np.abs(points @ itq(points, np.random.default_rng(0), n)) - 1).sum() for n in (0, 1, 3, 10)]
    assert losses == sorted(set(losses), reverse=True)


def test_tuning_keeps_more_neighbours_on_their_own_slide(test_data):
    with np.load(test_data / "tcga-features/bags.npz") as bags:
        features, slides = bags["features"], np.repeat(np.arange(len(bags["counts"])), bags["counts"])

    def share_kept(method):
        codes, index = fit_hasher(features, method).encode(features), faiss.IndexBinaryFlat(BITS)
        index.add(codes[::2])
        return np.mean(slides[::2][index.search(codes[1::20], 5)[1]] == slides[1::20, None])

    # The gain is about 0.023, and another seed or processor moves each share by about 0.002.
    assert share_kept("tuned") > share_kept("itq") + 0.01


def test_identical_patches_are_no_obstacle():
    hasher = fit_hasher(np.ones((600, 20), np.float16))
    assert len(np.unique(hasher.encode(patches(5, 20) - 4), axis=0)) == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_hasher(np.empty((0, 8))), "at least one patch"),
        (lambda: fit_hasher(np.full((3, 8), np.nan)), "not numbers"),
        (lambda: fit_hasher(patches(3, 8), "md5"), "Choose tuned"),
        (lambda: fit_hasher(patches(3, 8)).encode(patches(3, 9)), "rows of 8 features"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ModelError, match=message):
        call()
