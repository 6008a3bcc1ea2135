import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """The folder of public slides, sheets and features, which may not be shipped with the project."""
    if not (folder := os.environ.get("PARFOCAL_TEST_DATA")):
        pytest.skip("PARFOCAL_TEST_DATA does not name the folder of public test data")
    return Path(folder).resolve()
