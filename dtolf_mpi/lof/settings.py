"""What the user asked for."""

from dataclasses import dataclass

from dtolf_mpi.arguments import DUPLICATE_RULES, ENGINES, VECTOR_METRICS, check_choice, check_whole
from dtolf_mpi.errors import InputError


@dataclass
class Settings:
    k: int
    duplicates: str = "distinct"
    metric: str = "euclidean"
    engine: str = "auto"
    partitions_per_rank: int | None = None  # None: chosen from the input's size

    def __post_init__(self) -> None:
        self.k = check_whole("k", self.k)
        check_choice("duplicates", self.duplicates, DUPLICATE_RULES)
        check_choice("metric", self.metric, VECTOR_METRICS)
        check_choice("engine", self.engine, ENGINES)

    @property
    def counts_rows(self) -> bool:
        return self.duplicates == "count"

    @property
    def rooted(self) -> bool:
        """Whether a distance is the root of a square, and not, as under cosine, half of it."""
        return self.metric == "euclidean"

    def require_more_than_k(self, count: int, what: str) -> None:
        if count <= self.k:
            raise InputError(
                f"k = {self.k} needs at least {self.k + 1} {what}, but the input has {count}"
            )

    def require_locations(self, count: int) -> None:
        if not self.counts_rows:
            self.require_more_than_k(count, "distinct locations")
