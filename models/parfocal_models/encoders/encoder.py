"""Runs a network over patches at the batch size and precision that suit the device."""

import threading

import numpy as np
import torch
from numpy.typing import NDArray

from parfocal_models.devices import best_device, images_on
from parfocal_models.encoders.cpu import reuse_freed_memory, streamline_dinov2
from parfocal_models.encoders.networks import Network, load_network
from parfocal_models.errors import ModelError
from parfocal_models.recipes import DINOV2_SMALL, Recipe

# A CPU is quickest while a batch's activations stay in its cache.
_BATCH_PIXELS = {"cpu": 4 * 224**2, "cuda": 256 * 224**2}

_loaded: dict[tuple[str, int], "Encoder"] = {}
_loading = threading.Lock()


class Encoder:
    def __init__(self, network: Network, patch_px: int) -> None:
        self.device = best_device()
        self.batch_size = max(1, _BATCH_PIXELS[self.device.type] // patch_px**2)
        self.precision = _precision(network, self.device)
        self.network = network.eval().to(self.device)
        if self.device.type == "cpu":
            reuse_freed_memory()
        if self.precision == torch.bfloat16:
            streamline_dinov2(network)

    def embed(self, pixels: NDArray[np.uint8]) -> NDArray[np.float16]:
        """Features of one or more RGB patches, given as (n, height, width, 3)."""
        features = self._embed(pixels, self.precision)
        # Some networks overflow float16 on the way to ordinary features.
        if self.precision == torch.float16 and not features.isfinite().all():
            features = self._embed(pixels, torch.float32)
        if not features.isfinite().all():
            raise ModelError(f"{self.network.spec.source} gives features beyond float16. Check its weights.")
        return features.numpy()

    @torch.inference_mode()
    def _embed(self, pixels: NDArray[np.uint8], precision: torch.dtype) -> torch.Tensor:
        batches, done = [], 0
        # Results stay on the device until the end, so that staging one batch overlaps computing the one before.
        with torch.autocast(self.device.type, precision, enabled=precision != torch.float32):
            while done < len(pixels):
                try:
                    batches.append(self.network(images_on(self.device, pixels[done : done + self.batch_size])).half())
                    done += len(batches[-1])
                except torch.OutOfMemoryError as error:
                    if self.batch_size == 1:
                        raise ModelError("One patch does not fit in the GPU's free memory. Free some.") from error
                    self.batch_size //= 2
                except (AssertionError, ValueError, RuntimeError) as error:
                    raise ModelError(
                        f"{self.network.spec.source} failed on patches of {pixels.shape[1]} px: {error}"
                    ) from error
        return torch.cat(batches).cpu()


def load_encoders(recipe: Recipe) -> dict[int, Encoder]:
    """By magnification. Each distinct model is loaded once in a process."""
    encoders = {}
    with _loading:
        for magnification, spec in recipe.encoders.items():
            key = spec.model_dump_json(), recipe.sampling.patch_px
            if key not in _loaded:
                _loaded[key] = Encoder(load_network(spec), recipe.sampling.patch_px)
            encoders[magnification] = _loaded[key]
    return encoders


def _precision(network: Network, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    # bfloat16 keeps only 8 bits, so it is used for weights that were measured to bear it, and only in hardware.
    if network.spec.digest == DINOV2_SMALL.digest and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
