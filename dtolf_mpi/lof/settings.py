"""What the user asked for."""

from dataclasses import dataclass
from numbers import Integral

from dtolf_mpi.errors import InputError

DUPLICATE_RULES = ("distinct", "count")


def check_positive(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


@dataclass
class Settings:
    k: int
    duplicates: str = "distinct"
    partitions_per_rank: int | None = None  # None: chosen from the input's size

    def __post_init__(self) -> None:
        self.k = check_positive("k", self.k)
        if self.duplicates not in DUPLICATE_RULES:
            raise InputError(f"duplicates must be 'distinct' or 'count', not {self.duplicates!r}")

    @property
    def counts_rows(self) -> bool:
        return self.duplicates == "count"
