import pytest
import torch
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def one_thread():
    """These networks are so small that more threads only wait for each other."""
    with threadpool_limits(1):
        assert torch.get_num_threads() == 1
        yield
