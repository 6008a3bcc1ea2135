"""Recipes: all that decides a bag. Importing this loads no torch."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ConfigDict

MAGNIFICATIONS = (5, 10, 20)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class EncoderSpec(_Frozen):
    source: str
    """A hub id or a local folder."""


class Sampling(_Frozen):
    patch_px: int = 224
    budget: dict[int, int | None] = {20: 128, 10: 96, 5: 64}
    """The most patches per magnification; None takes every tissue patch. Magnifications left out are not indexed."""
    share: dict[int, float] = {}
    """The share of tissue patches to take per magnification, before the budget applies; 1 where left out."""
    layout: Literal["grid", "concentric"] = "grid"


class Recipe(_Frozen):
    name: str
    encoders: dict[int, EncoderSpec]
    """Empty when the features were computed elsewhere and imported."""
    sampling: Sampling = Sampling()
    trained_on_pathology: bool | None = None

    @property
    def key(self) -> str:
        """Equal keys mean comparable features."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


def imported_recipe(encoder_name: str) -> Recipe:
    return Recipe(name=encoder_name, encoders={})
