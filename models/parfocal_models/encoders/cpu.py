"""What makes an encoder quick on a CPU."""

import ctypes
from typing import Any

import torch
from torch import Tensor, nn

from parfocal_models.encoders.networks import Network

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """glibc hands each large activation back to the kernel, only to fault it in again for the next layer."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 1024**2)
        mallopt(_M_TRIM_THRESHOLD, 128 * 1024**2)


def streamline_dinov2(network: Network) -> None:
    """Prepare transformers' DINOv2 for inference under bfloat16 autocast."""
    from transformers import AttentionInterface

    body = network.body
    for layer in body.encoder.modules():
        if isinstance(layer, nn.Linear):
            layer.to(torch.bfloat16)  # Autocast would otherwise convert every weight again for each batch.
    _keep_float32(body.embeddings)
    _remember_positions(body.embeddings)
    AttentionInterface.register("plain", _plain_attention)
    body.set_attn_implementation("plain")
    if network.spec.pooling in ("default", "class"):
        # Only the class token is read, so the other tokens can skip the last perceptron.
        body.encoder.layer[-1].norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


def _plain_attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_mask: object, scaling: float, **_options: object
) -> tuple[Tensor, None]:
    """For a few hundred tokens in bfloat16, this is quicker than torch's fused kernel."""
    return (((query * scaling) @ key.transpose(2, 3)).softmax(-1) @ value).transpose(1, 2), None


def _keep_float32(layer: nn.Module) -> None:
    """Rounding the pixels themselves causes most of bfloat16's error, and their one layer costs next to nothing."""
    forward = layer.forward

    def in_float32(*inputs: object, **options: object) -> object:
        with torch.autocast("cpu", enabled=False):
            return forward(*inputs, **options)

    layer.forward = in_float32


def _remember_positions(embeddings: Any) -> None:
    """They are stored for 518 px, and would be resampled for each batch."""
    resample, by_size = embeddings.interpolate_pos_encoding, dict[tuple[int, int], Tensor]()

    def remembered(tokens: Tensor, height: int, width: int) -> Tensor:
        if (height, width) not in by_size:
            by_size[height, width] = resample(tokens, height, width)
        return by_size[height, width]

    embeddings.interpolate_pos_encoding = remembered
