"""What cross-validation on the archive says about searching it. A generation stores this, and searches consult it."""

from collections.abc import Iterable

from pydantic import BaseModel, Field

from parfocal.search.evaluation.results import set_name
from parfocal.search.evaluation.scores import Interval
from parfocal.search.query import Method

AGREEMENT_DEPTHS = (*range(1, 11), 15, 20)
FEWEST_SEARCHES = 20
"""With a level of agreement, before anything is said about it."""


def tenths(count: int, voters: int) -> int:
    return round(10 * count / voters)


class Record(BaseModel):
    right: int
    searches: int


class SiteAdvice(BaseModel):
    weights: dict[int, float] = Field(description="The magnifications to search, each with the weight of its votes.")
    patients: int
    accuracy: float = Field(description="Of choosing so, on patients who had no part in the choice.")
    accuracy_with_all: float


class MethodAdvice(BaseModel):
    accuracy: float | None = Field(None, description="Of the diagnosis, by plurality of three other patients.")
    interval: Interval | None = None
    macro_f1: float | None = None
    sites: dict[str, SiteAdvice] = Field({}, description="Only those where the choice beat all magnifications alike.")
    agreement: dict[int, dict[int, Record]] = Field({}, description="By voters a list, then by tenths that agree.")
    far: dict[str, float] = Field({}, description="By magnifications: 99 in 100 searches have a hit this near.")

    def record_of(self, count: int, voters: int, lists: int) -> Record | None:
        """How searches fared in which about as many voted, and as large a share of them agreed."""
        if voters > 1.25 * lists * max(AGREEMENT_DEPTHS):
            return None
        depth = min(AGREEMENT_DEPTHS, key=lambda each: abs(each * lists - voters))
        return self.agreement.get(depth, {}).get(tenths(count, voters))

    def is_far(self, distance: float, magnifications: Iterable[int]) -> bool:
        return distance > self.far.get(set_name(magnifications), distance)


class Advice(BaseModel):
    preferred: list[Method] = Field(["single"], description="Those shown to beat `single`, best first, and then it.")
    methods: dict[Method, MethodAdvice] = {}
    searches: int = Field(0, description="How many slides with a diagnosis served as queries.")

    def of(self, method: Method) -> MethodAdvice:
        return self.methods.get(method) or MethodAdvice()

    def without_distances(self) -> "Advice":
        """For a generation with other hashes and scales, in which the old distances mean nothing."""
        methods = {method: advice.model_copy(update={"far": {}}) for method, advice in self.methods.items()}
        return self.model_copy(update={"methods": methods})
