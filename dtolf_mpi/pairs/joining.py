"""One way to start a join, on vectors and on signatures. All of it is collective."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.metric import square_within
from dtolf_mpi.data.signatures import SignatureLayout
from dtolf_mpi.errors import InputError
from dtolf_mpi.pairs.signatures.join import join_signatures, signature_footprint
from dtolf_mpi.search.blocks.engine import Blocks
from dtolf_mpi.search.blocks.filters import WordFilter
from dtolf_mpi.search.collector import Collector
from dtolf_mpi.search.engine import Engine
from dtolf_mpi.search.neighbours import DistanceOf
from dtolf_mpi.search.planner import Client, Search, free_originals, start_search, start_signatures
from dtolf_mpi.search.settings import Demand, DistanceSettings


@dataclass
class RadiusSettings(DistanceSettings):
    def __post_init__(self) -> None:
        if self.within is None:
            raise InputError("within must be a radius, such as 0.1, and not None")
        super().__post_init__()


class Join(NamedTuple):
    """Points or signatures that are ready to be joined."""

    inputs: list[Dataset]
    engine: Engine
    demand: Demand  # its limit is the square of the radius
    distance_of: DistanceOf
    search: Search | None = None  # for vectors
    bands: tuple[SignatureLayout, str] | None = None  # for signatures, with the engine asked for

    def run(self, collector: Collector) -> None:
        """Give the collector the close pairs. It drains the inputs."""
        if self.bands:
            join_signatures(self.inputs, *self.bands, collector)
        else:
            demand = self.demand._replace(copies=collector.copies_sent)
            self.engine.join(self.inputs, demand, collector)


def start_join(
    datasets: Sequence[Dataset],
    settings: DistanceSettings,
    client: Client,
    demand: Demand = Demand(),  # noqa: B008
) -> Join:
    """`datasets` is one input, or the two whose crossing pairs are wanted. They may be drained."""
    if settings.metric.uses_vectors:
        distance_of = settings.metric.distance_of
        demand = demand._replace(limit=square_within(settings.within, distance_of))
        search = start_search(datasets, settings, demand, client)
        free_originals(datasets, search.inputs)
        return Join(search.inputs, search.engine, demand, distance_of, search=search)
    footprint = signature_footprint(settings.hashes or datasets[0].columns)
    words = start_signatures(datasets, settings, footprint, client)
    free_originals(datasets, words.inputs)
    demand = demand._replace(limit=square_within(settings.within, words.distance_of))
    engine, bands = Blocks(WordFilter(words.fields.tops)), (words.fields, settings.engine)
    return Join(words.inputs, engine, demand, words.distance_of, bands=bands)
