"""Each row's match in a second input: the nearest within a radius, or the nearest free one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dtolf_mpi.arrays import Floats, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.partners import offer_partners
from dtolf_mpi.pairs.by_keys import divide, find_in
from dtolf_mpi.pairs.capacity import least_pairs
from dtolf_mpi.pairs.joining import Join, RadiusSettings, start_join
from dtolf_mpi.pairs.one_to_one import match_one_to_one, set_memory_aside
from dtolf_mpi.pairs.partners import best_offers, find_offers
from dtolf_mpi.pairs.pieces import Pieces
from dtolf_mpi.search.neighbours import list_rows
from dtolf_mpi.search.planner import Client

_CLIENT = Client("match", offer_partners)
_FEW_PARTNERS = 16  # a row

# Some of this rank's rows in ascending order; the row that each has found; and their distances.
Partnered = Iterator[tuple[Ints, Ints, Floats]]


@dataclass
class MatchSettings(RadiusSettings):
    carries_all: ClassVar[bool] = True
    one_to_one: bool = False


def find_matches(datasets: Sequence[Dataset], settings: MatchSettings) -> Partnered:
    """Collective, though iterating is not. The rows that have a match. It may drain the inputs."""
    if not (groups := divide(datasets, settings)):
        return _match_all(datasets, settings)

    def find(inputs: Sequence[Dataset], own: MatchSettings) -> Pieces:
        found = Pieces(inputs[0].job)
        for rows, partners, distances in _match_all(inputs, own):
            found.add((rows, partners + inputs[0].total_rows, distances))
        return found

    best = best_offers(find_in(groups, _CLIENT.name, find), datasets[0].starts, by_row=False)
    return ((own, partners - datasets[0].total_rows, values) for own, partners, values in best)


def _match_all(datasets: Sequence[Dataset], settings: MatchSettings) -> Partnered:
    """As `find_matches`, by one exact search."""
    if settings.one_to_one:
        set_memory_aside(datasets)
    join, (rows, _) = start_join(datasets, settings, _CLIENT), datasets
    if settings.one_to_one:
        offers = match_one_to_one(join)
    elif rows.job.checkpoint.decide("query", lambda: _is_wide_radius(join)):
        return _nearest(join)
    else:
        offers = find_offers(join, by_row=False)
    return (
        (own, partners - rows.total_rows, join.distance_of(squares))
        for own, partners, squares in best_offers(offers, rows.starts, by_row=False)
    )


def _is_wide_radius(join: Join) -> bool:
    """Collective. A join looks as far as the radius, but a query only to the nearest row so far."""
    pairs = least_pairs(join.engine, join.inputs, join.demand.limit, copies_count=False)
    return pairs > _FEW_PARTNERS * join.inputs[0].total_rows


def _nearest(join: Join) -> Partnered:
    """Collective, though iterating is not."""
    demand = join.demand._replace(k=1, longest=1, row_bytes=64)
    blocks = list_rows(join.engine, join.inputs, demand, 1, join.distance_of)
    return (
        (first + (found := np.flatnonzero(rows >= 0)), rows[found, 0], distances[found, 0])
        for first, (rows, distances) in blocks
    )
