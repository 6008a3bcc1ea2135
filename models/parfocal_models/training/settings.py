"""What can be asked of each trainer. The command line, REST and the jobs all use these. No torch is loaded."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from parfocal_models.choices import Magnification

RESNET_18 = "timm/resnet18.a1_in1k"

Magnifications = Annotated[list[Magnification], Field(min_length=1), AfterValidator(lambda chosen: sorted(set(chosen)))]
FieldName = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=500)]
Count = Annotated[int, Field(ge=1, le=100_000)]
LearningRate = Annotated[float, Field(gt=0, le=1)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the split and every random choice."""


class _FromArchive(_Settings):
    magnifications: Magnifications | None = None
    """All that the archive has, if left out."""
    filters: dict[FieldName, list[str]] = {}
    """Train only on slides with one of these values in each of these fields."""


class _Supervised(_FromArchive):
    label: FieldName = "diagnosis"
    """The metadata field or kept attribute to predict."""


class ClassifierSettings(_Supervised):
    kind: Literal["mil", "barcode"]
    repeats: int = Field(5, ge=1, le=50)
    """Monte Carlo splits to test on. The first one's model is kept."""
    most_per_class: Count | None = None
    """Undersample to this many training slides per class, in place of median frequency weights."""


class _FromTiles(_FromArchive):
    base: str | None = None
    """The encoder to start from: a recipe's name, a hub id or a path on the worker."""
    epochs: Count = 10
    tiles_per_slide: Count = 500
    """Drawn afresh in each epoch."""
    batch_size: int | None = Field(None, ge=2, le=8192)
    """64 patches of 224 px if left out, and fewer of a larger size."""
    learning_rate: LearningRate = 3e-4


class EncoderSettings(_Supervised, _FromTiles):
    kind: Literal["encoder"] = "encoder"
    layers: Literal["last-block", "all"] = "last-block"
    """`last-block` starts from the archive's encoder and `all` from ResNet-18, unless `base` names another."""
    cellular_share: float | None = Field(None, gt=0, le=1)
    """At 20x, train on this share of each slide's tiles, the richest in nuclei. 0.2 for `last-block`, else 1."""


class ByolSettings(_FromTiles):
    kind: Literal["byol"] = "byol"


class TissueSettings(_Settings):
    kind: Literal["tissue"] = "tissue"
    folder: str
    """Overview images, each NAME.png, .jpg or .tif with a NAME_mask.png that is white on tissue."""
    mpp: float = Field(10, ge=1, le=100)
    """The overviews' scale in um per pixel."""
    base: str = RESNET_18
    """The timm model for the U-Net's contracting half."""
    steps: Count = 2000
    crop_px: int = Field(256, ge=64, le=2048, multiple_of=32)
    batch_size: int = Field(8, ge=2, le=1024)
    learning_rate: LearningRate = 1e-3


ArchiveSettings = ClassifierSettings | EncoderSettings | ByolSettings
TrainingSettings = Annotated[ArchiveSettings | TissueSettings, Field(discriminator="kind")]
