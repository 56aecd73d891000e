"""What the user asked of a ranking."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from dtolf_mpi.arguments import DUPLICATE_RULES, RANKINGS, VECTOR_METRICS, check_choice, parse_k
from dtolf_mpi.arrays import Flags
from dtolf_mpi.errors import InputError, TooFewLocationsError
from dtolf_mpi.kernels.lists import ENTRY_BYTES, NeighbourLists
from dtolf_mpi.search.settings import Demand, SearchSettings


@dataclass
class Settings(SearchSettings):
    k: Any  # given as one or several; afterwards the largest, which is searched for; or None
    duplicates: str = "distinct"
    rank_by: str = "lof"
    above: float | None = None
    smaller_k: tuple[int, ...] = ()  # ascending
    longest: int = 0  # of a list, with its ties; a point with more is crowded, and scored slower

    def __post_init__(self) -> None:
        if self.rank_by != "global-distance":
            *smaller, self.k = parse_k(20 if self.k is None else self.k)
            self.smaller_k = self.smaller_k or tuple(smaller)
        if self.above is not None:
            if not isinstance(self.above, Real) or not math.isfinite(self.above):
                raise InputError(f"above must be a finite number, not {self.above!r}")
            self.above = float(self.above)
        check_choice("duplicates", self.duplicates, DUPLICATE_RULES)
        check_choice("rank_by", self.rank_by, RANKINGS)
        check_choice("metric", self.metric.name, VECTOR_METRICS)
        super().__post_init__()

    @property
    def each_k(self) -> tuple[int, ...]:
        return (*self.smaller_k, self.k) if self.k else ()

    @property
    def score_name(self) -> str:
        return self.rank_by.replace("-", "_")

    @property
    def score_count(self) -> int:
        """How many scores a row gets. A ranking by distance takes the largest k alone."""
        return len(self.each_k) if self.rank_by == "lof" else 1

    @property
    def demand(self) -> Demand:
        longest = self.longest or 2 * self.k + 32  # room for the ties of any ordinary lattice
        return Demand(self.k, longest, row_bytes=len(self.smaller_k) * (ENTRY_BYTES * longest + 80))

    def with_lists_of(self, longest: int) -> "Settings":
        return replace(self, longest=longest)

    @property
    def shortest_lists(self) -> "Settings":
        """For a tight budget."""
        return self.with_lists_of(self.k + self.k // 4 + 8)

    def are_crowded(self, lists: NeighbourLists) -> Flags:
        """A list that is full may have lost some ties."""
        return lists.sizes >= self.demand.longest

    @property
    def counts_rows(self) -> bool:
        return self.duplicates == "count"

    @property
    def why_infinite(self) -> str:
        if not self.counts_rows:
            return "their neighbours are over 1e308 times as dense"
        return (
            f"each has a neighbour with more than {self.each_k[0]} copies, whose density is "
            'infinite under the duplicates rule "count"; the rule "distinct" gives finite scores'
        )

    def require_more_than_k(self, count: int, what: str, whose: str = "input") -> None:
        if count <= self.k:
            message = (
                f"k = {self.k} needs at least {self.k + 1} {what}, but the {whose} has {count}"
            )
            error = TooFewLocationsError(message)
            error.count = count
            raise error

    def require_locations(self, count: int) -> None:
        if not self.counts_rows:
            self.require_more_than_k(count, "distinct locations")
