"""What the user asked for."""

from dataclasses import dataclass

from dtolf_mpi.arguments import check_length, check_whole
from dtolf_mpi.errors import InputError
from dtolf_mpi.partition.settings import SearchSettings

_MOST_HASHES = 2**16


@dataclass
class PairSettings(SearchSettings):
    top: int | None = None  # None: 100, or with `within` no limit
    within: float | None = None
    distinct: bool = False
    hashes: int | None = None
    width: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.within is not None:
            self.within = check_length("within", self.within, may_be_zero=True)
        if self.top is not None or self.within is None:
            self.top = check_whole("top", 100 if self.top is None else self.top)
        if self.metric.name == "lsh":
            self.hashes = check_whole("hashes", 64 if self.hashes is None else self.hashes)
            self.seed = check_whole("seed", self.seed or 0, least=0)
            if self.hashes > _MOST_HASHES:
                raise InputError(f"hashes must be at most {_MOST_HASHES}, not {self.hashes}")
            if self.width is not None:
                self.width = check_length("width", self.width, may_be_zero=False)
        elif (self.hashes, self.width, self.seed) != (None, None, None):
            raise InputError("hashes, width and seed go with the metric lsh only")
