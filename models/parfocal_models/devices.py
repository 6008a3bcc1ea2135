"""Where networks run, and how pixels get there."""

import numpy as np
import torch
from numpy.typing import NDArray


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def images_on(device: torch.device, pixels: NDArray[np.uint8]) -> torch.Tensor:
    """(n, height, width, 3) bytes as (n, 3, height, width) in 0-1. They travel as bytes, a quarter of the size."""
    staged = torch.empty(pixels.shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    staged.numpy()[:] = pixels
    return staged.to(device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255)
