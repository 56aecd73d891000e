"""What the user asked of a search, and what a client demands of an engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from dtolf_mpi.arguments import (
    ENGINES,
    RECALL_METRICS,
    check_choice,
    check_length,
    check_probability,
    check_whole,
)
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.errors import Answer, InputError, Question
from dtolf_mpi.kernels.lists import UNBOUNDED, ListSize

_MOST_HASHES = 2**16


class Floor(NamedTuple):
    """A square that rises as lists are finished. A graph may skip each k-th square below it."""

    square: Callable[[], float]
    sync: Callable[[], None]  # collective: adopt what the other ranks have finished


class Demand(NamedTuple):
    """What a search must find: each point's `k` nearest locations, or else close pairs."""

    k: int = 0
    longest: int = 0  # the entries of a list, with the ties of the k-th
    limit: float = UNBOUNDED  # no larger square is wanted
    fraction: float = 1.0  # of all pairs, the share that a top list holds
    copies: int = 1  # how many of a location's rows the client needs by number
    row_bytes: int = 0  # what the client's own work on a partition takes
    floor: Floor | None = None

    @property
    def size(self) -> ListSize:
        return ListSize(self.k, self.longest)


@dataclass(kw_only=True)
class SearchSettings:
    """The options of every search. Each client's settings build on these."""

    carries_all: ClassVar[bool] = False  # whether results get the input's columns by default
    metric: Metric = field(default_factory=Metric)
    engine: str = "auto"

    def __post_init__(self) -> None:
        check_choice("engine", self.engine, ENGINES)
        if self.engine == "blocks" and self.metric.periodic:
            raise Question(
                "the engine blocks knows no periodic distance",
                Answer({"engine": "boxes"}),
                Answer({"periodic": "none"}, "for an open space"),
            )


@dataclass(kw_only=True)
class DistanceSettings(SearchSettings):
    """For the clients that list distances, which take a radius and the metrics on signatures."""

    within: float | None = None
    hashes: int | None = None
    width: float | None = None  # None, until it has been chosen from the data
    seed: int | None = None
    recall: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.within is not None:
            self.within = check_length("within", self.within, may_be_zero=True)
        if self.recall is not None:
            self._check_recall()
        if self.metric.name == "lsh" or self.recall:
            self.seed = check_whole("seed", self.seed or 0, least=0)
        elif self.seed is not None:
            raise InputError("seed goes with the metric lsh, or with recall")
        if self.metric.name == "lsh":
            self.hashes = check_whole("hashes", 64 if self.hashes is None else self.hashes)
            if self.hashes > _MOST_HASHES:
                raise InputError(f"hashes must be at most {_MOST_HASHES}, not {self.hashes}")
            if self.width is not None:
                self.width = check_length("width", self.width, may_be_zero=False)
        elif (self.hashes, self.width) != (None, None):
            raise InputError("hashes and width go with the metric lsh only")

    @property
    def allows_recall(self) -> bool:
        return self.metric.name in RECALL_METRICS and not self.metric.periodic

    def _check_recall(self) -> None:
        self.recall = check_probability("recall", self.recall)
        if self.metric.name not in RECALL_METRICS:
            suited = " or ".join(RECALL_METRICS)
            raise InputError(f"recall goes with {suited}, and not with {self.metric.name}")
        if self.metric.periodic:
            answer = Answer({"periodic": "none"}, "for an open space, or leave out recall")
            raise Question("recall knows no periodic distance", answer)
