import pytest

from tests.hospital.peers import IdentityProvider, Orthanc


@pytest.fixture(scope="module")
def running_orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        yield server


@pytest.fixture
def orthanc(running_orthanc):
    running_orthanc.empty()
    return running_orthanc


@pytest.fixture(scope="module")
def provider():
    with IdentityProvider("http://testserver") as server:
        yield server
