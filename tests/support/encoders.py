"""A tiny real encoder: a seeded, untrained ResNet whose features follow colour and texture."""

import json
from functools import cache
from pathlib import Path

TINY_ARCHITECTURE = {
    "architecture": "test_resnet",
    "num_classes": 0,
    "model_args": {"channels": [16, 16, 32, 160], "stem_width": 8, "zero_init_last": False},
}


@cache
def _weights(seed):
    import timm
    import torch
    from safetensors.torch import save

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = timm.create_model("test_resnet", num_classes=0, **TINY_ARCHITECTURE["model_args"])
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d):  # Keeps the features near 1, well within float16.
                torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return save(network.state_dict())


def tiny_model(folder, seed=0):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(TINY_ARCHITECTURE))
    (folder / "model.safetensors").write_bytes(_weights(seed))
    return folder


def tiny_recipe(folder, seed=0, **sampling):
    """The value for PARFOCAL_RECIPE. Another seed or sampling gives another recipe key; another folder does not."""
    tiny_model(Path(folder) / "tiny-encoder", seed)
    recipe = {"name": "tiny", "encoder": "tiny-encoder", "sampling": {"budget": {20: 24, 10: 12, 5: 6}} | sampling}
    path = Path(folder).absolute() / "tiny.json"
    path.write_text(json.dumps(recipe))
    return str(path)
