"""What every search takes. Each job's settings build on it."""

from dataclasses import dataclass, field

from dtolf_mpi.arguments import ENGINES, check_choice
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.errors import Answer, Question


@dataclass(kw_only=True)
class SearchSettings:
    metric: Metric = field(default_factory=Metric)
    engine: str = "auto"
    partitions_per_rank: int | None = None  # None: chosen from the input's size

    def __post_init__(self) -> None:
        check_choice("engine", self.engine, ENGINES)
        if self.engine == "blocks" and self.metric.periodic:
            raise Question(
                "the engine blocks knows no periodic distance",
                Answer({"engine": "boxes"}),
                Answer({"periodic": "none"}, "for an open space"),
            )
