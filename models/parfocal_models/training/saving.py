"""Writes trained models as folders, and the recipe that names them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parfocal_models.encoders.networks import Network
from parfocal_models.recipes import ModelFiles, Recipe
from parfocal_models.weights import SETTINGS_FILE


def save_encoder(network: Network, folder: Path, training: dict[str, Any], held_out: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    network.save(folder)
    how_to_run = network.spec.model_dump(exclude=set(ModelFiles.model_fields))
    save_settings(folder, encoder=how_to_run, base=network.spec.model_dump(), training=training, held_out=held_out)


def save_settings(folder: Path, **sections: dict[str, Any]) -> None:
    (folder / SETTINGS_FILE).write_text(json.dumps(sections, indent=2))


def save_recipe(
    base: Recipe, folder: Path, trainer: str, encoders: Mapping[int, str] = {}, tissue_model: str | None = None
) -> Path:
    """`base` with these models in place of its own. They are named relative to `folder`, so that it can be moved."""
    written = base.model_dump()
    written["name"] = f"{trainer}-{folder.name[:8]}"
    written["encoders"] |= encoders
    written["tissue_model"] = tissue_model or (base.tissue_model and base.tissue_model.source)
    if encoders.keys() == base.encoders.keys():
        written["trained_on_pathology"] = True
    path = folder / "recipe.json"
    path.write_text(json.dumps(written, indent=2))
    return path
