"""A U-Net that tells tissue from glass and artefacts in a slide's overview."""

import json
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from parfocal_models import weights
from parfocal_models.devices import best_device, images_on
from parfocal_models.errors import ModelError, train_extra
from parfocal_models.recipes import IMAGENET_MEAN, IMAGENET_STD, ModelFiles

_CORE_PX = 896
_CONTEXT_PX = 64
_STRIDE_PX = 32


class TissueNet(nn.Module):
    def __init__(self, backbone: str, backbone_arguments: dict[str, Any], mpp: float) -> None:
        super().__init__()
        with train_extra():
            from segmentation_models_pytorch import Unet

        self.config = {"backbone": backbone, "backbone_arguments": backbone_arguments, "mpp": mpp}
        self.mpp = mpp
        self.unet = Unet(
            f"tu-{backbone}", encoder_weights=None, decoder_channels=(64, 48, 32, 16, 16), **backbone_arguments
        )

    def forward(self, images: Tensor) -> Tensor:
        """Log-odds of tissue as (n, 1, height, width), for RGB in 0-1."""
        mean, std = (images.new_tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
        logits: Tensor = self.unet((images - mean) / std)
        return logits

    @torch.no_grad()
    def segment(self, overview: NDArray[np.uint8], mpp: float) -> NDArray[np.bool_]:
        """The mask of an RGB overview of any size and scale, worked out in overlapping pieces."""
        scale, device = mpp / self.mpp, next(self.parameters()).device
        width, height = (max(1, round(side * scale)) for side in overview.shape[1::-1])
        scaled = cv2.resize(overview, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        margins = [(_CONTEXT_PX, _CONTEXT_PX + -side % _STRIDE_PX) for side in (height, width)]
        padded = np.pad(scaled, [*margins, (0, 0)], mode="reflect")
        logits = np.empty([side - 2 * _CONTEXT_PX for side in padded.shape[:2]], np.float32)
        core, reach = slice(_CONTEXT_PX, -_CONTEXT_PX), _CORE_PX + 2 * _CONTEXT_PX
        for top, left in product(range(0, height, _CORE_PX), range(0, width, _CORE_PX)):
            piece = self(images_on(device, padded[None, top : top + reach, left : left + reach]))
            logits[top : top + _CORE_PX, left : left + _CORE_PX] = piece[0, 0, core, core].cpu().numpy()
        return np.asarray(cv2.resize(logits[:height, :width], overview.shape[1::-1]) > 0)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        state = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        save_file(state, folder / weights.WEIGHTS_FILE)
        (folder / weights.CONFIG_FILE).write_text(json.dumps(self.config, indent=2))


@cache
def load_tissue_model(files: ModelFiles) -> TissueNet:
    folder = weights.fetch(files.source, files.revision, files.digest)
    config = weights.read_json(folder / weights.CONFIG_FILE)
    if config.keys() != {"backbone", "backbone_arguments", "mpp"}:
        raise ModelError(f"{folder} is not a tissue model. Name a folder that `parfocal train tissue` wrote.")
    network = TissueNet(**config)
    network.load_state_dict(load_file(folder / weights.WEIGHTS_FILE), strict=True)
    return network.eval().to(best_device())
