import pytest

from parfocal.slides.synthetic import synthetic_image
from tests.support.slides import real_field


@pytest.fixture(scope="session")
def field(test_data):
    """Real tissue at 0.5 um per pixel, a little over two 5x patches a side."""
    return real_field(test_data)[:1843, :1901].copy()


@pytest.fixture(scope="session")
def drawn():
    """Synthetic tissue of the same size, for tests that need no public data."""
    return synthetic_image(3, "large-cell nests", (1901, 1843))
