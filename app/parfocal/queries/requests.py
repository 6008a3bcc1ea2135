"""What a search asks."""

from typing import Annotated, Literal

from pydantic import Field

from parfocal.search.choices import Exclusion, Method
from parfocal.settings import MAX_K
from parfocal.validation import StrictModel, with_examples
from parfocal_models.choices import Magnification

FilterField = Literal["site", "diagnosis", "institution", "stain", "preparation", "patient", "accession"]
Pixels = Annotated[int, Field(ge=0, lt=2**31)]
SlideId = Annotated[str, Field(max_length=100)]

MAX_EXAMPLES = 20


class Region(StrictModel):
    """A rectangle in level-0 pixels."""

    x: Pixels
    y: Pixels
    width: Annotated[Pixels, Field(gt=0)]
    height: Annotated[Pixels, Field(gt=0)]


class Example(StrictModel):
    """An earlier hit that was what the user wanted."""

    slide_id: SlideId
    region: Region | None = Field(None, description="The hit's region, in a region or image search.")


class SearchOptions(StrictModel):
    method: Method | None = Field(None, description="By default, the one that does best on this archive.")
    magnifications: list[Magnification] | None = Field(None, min_length=1, description="By default, all the query has.")
    k: int = Field(10, ge=1, le=MAX_K)
    filters: dict[FilterField, list[str]] = Field({}, description="A hit has one of the listed values in every field.")
    exclude: Exclusion = Field("patient", description="Leave out slides that share this with the query.")
    group: Literal["slide", "patient"] = Field("slide", description="`patient` returns each patient's best slide.")
    exact: bool = Field(False, description="Compare with every slide instead of a shortlist.")
    like: list[Example] = Field([], max_length=MAX_EXAMPLES, description="Refine the query towards these hits.")


class SearchRequest(SearchOptions):
    model_config = with_examples({"slide_id": "3f2c9d0e8b7a4c1d9e6f5a4b3c2d1e0f", "method": "multi", "k": 5})

    slide_id: SlideId
    region: Region | None = Field(None, description="Search by this part of the slide alone.")


class ImageOptions(SearchOptions):
    slide_id: SlideId | None = Field(None, description="The slide it was taken from, if any, for `exclude` to use.")
