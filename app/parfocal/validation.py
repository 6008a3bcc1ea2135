"""What the models that check requests, options and settings share."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.config import JsonDict


class StrictModel(BaseModel):
    """Refuses a field that it does not know. Passed over, a misspelt filter would match everything."""

    model_config = ConfigDict(extra="forbid")


def with_examples(*examples: JsonDict) -> ConfigDict:
    """A `model_config` that shows these in /docs."""
    return ConfigDict(json_schema_extra={"examples": list(examples)})


def in_plain_words(fault: Mapping[str, Any]) -> str:
    """One of a pydantic error's faults, without the wording that only a Python programmer would follow."""
    if fault["type"] in ("model_type", "model_attributes_type", "dict_type"):
        return "Input should be an object"
    return str(fault["msg"]).removeprefix("Value error, ")
