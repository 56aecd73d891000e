"""Neighbour lists from the block engine, handed to the same scorer."""

import threading
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.meeting import Block, close_pairs, make_blocks, meeting_footprint
from dtolf_mpi.blocks.projection import Projection
from dtolf_mpi.blocks.schedule import Errand, meet_all
from dtolf_mpi.kernels.lists import Neighbours
from dtolf_mpi.kernels.scores import UNFINISHED, Values
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.kernels.tiles import offer_squares
from dtolf_mpi.lof.finishing import Neighbourhood, Neighbourhoods
from dtolf_mpi.lof.results import Results
from dtolf_mpi.lof.scoring import Level, cut_to, unfinished_like, with_smaller_k
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.route import Post, Route
from dtolf_mpi.partition.locations import Locations
from dtolf_mpi.partition.reading import Rows
from dtolf_mpi.partition.share import Share
from dtolf_mpi.partition.shuffle import Footprint, PileRows
from dtolf_mpi.spill.bins import group_by
from dtolf_mpi.spill.shelf import Held, Shelf

_BLOCK = 2**32  # a location is numbered block * _BLOCK + its place there


class _Edges(NamedTuple):
    points: Ints  # within one block
    others: Ints
    squares: Floats

    def within(self, nearest: Floats) -> "_Edges":
        """Those that are within their point's k-th least square. An equal one ties, and stays."""
        kept = self.squares <= nearest[self.points, 0]
        return _Edges._make(array[kept] for array in self)


_NO_EDGES = _Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def _joined(parts: list[_Edges], nearest: Floats) -> _Edges:
    kept = (part.within(nearest) for part in parts)
    return _Edges._make(map(np.concatenate, zip(_NO_EDGES, *kept, strict=True)))


class _Seeker:
    """A block and the best neighbours met so far. A visitor takes the squares, but no edges."""

    def __init__(self, block: Held[Block], state: MutableMapping[tuple[int, str], Any]) -> None:
        self.block, self.number, self._state = block, block.key, state
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Seeker, (self.block, {(self.number, "nearest"): self.nearest()})

    def nearest(self) -> Floats:
        """A copy of the heaps, so that a block can be in several meetings at once."""
        with self._lock:
            return self._state[self.number, "nearest"].copy()

    def edges(self) -> _Edges:
        return self._state.get((self.number, "edges"), _NO_EDGES)

    def absorb(self, edges: _Edges) -> None:
        with self._lock:
            nearest = self._state[self.number, "nearest"]
            offer_squares(nearest, edges.points, edges.squares)
            self._state[self.number, "nearest"] = nearest
            self._state[self.number, "edges"] = _joined([self.edges(), edges], nearest)


def block_footprint(rows: Rows, settings: Settings) -> Footprint:
    """Each of a row's k neighbours is in several heaps and lists of edges at once."""
    footprint = meeting_footprint(rows)
    return footprint._replace(
        row_bytes=footprint.row_bytes + 300 * settings.k + 50 * sum(settings.smaller_k)
    )


def score_by_blocks(
    share: Share, projection: Projection, settings: Settings, results: Results, travelling: int
) -> PileRows:
    """Collective. Empties `share`, and hands every score to `results`."""
    team, footprint = share.team, block_footprint(share, settings)
    blocks, count, pile_rows = make_blocks(
        share, projection, footprint, travelling, settings.partitions_per_rank
    )
    locations = int(team.reduce(team.monitor.counts["locations"]))
    settings.require_locations(locations)
    state: Shelf[tuple[int, str], Any] = Shelf(team.budget)
    for number in blocks:
        shape = len(blocks[number].copies), min(settings.k, locations)
        state[number, "nearest"] = np.full(shape, UNBOUNDED)
    seekers = {number: _Seeker(Held(blocks, number), state) for number in team.own(count)}

    def meet(*pair: _Seeker) -> None:
        a, b = sorted(pair, key=lambda seeker: seeker.number)
        first = a.block.get()
        second = first if a is b else b.block.get()
        task = f"meeting-{a.number}-{first.stamp()}-{b.number}-{second.stamp()}"
        of_a, of_b = team.checkpoint.once(task, lambda: _edges_between(a, first, b, second))
        a.absorb(of_a)
        b.absorb(of_b)

    with team.monitor.phase("meetings"):
        meet_all(team, list(seekers.values()), meet, errand=Errand(_Seeker.edges, _Seeker.absorb))
    team.monitor.count("sent", team.monitor.counts["locations"] * (team.size // 2))

    def requests() -> Iterator[tuple[int, int, Ints]]:
        for number, seeker in seekers.items():
            others = np.unique(seeker.edges().others, return_counts=True)[0]
            for home, own in group_by(others // _BLOCK, count):
                if home != number:
                    yield home, number, others[own] % _BLOCK

    def list_neighbours(number: int) -> None:
        foreign = [parcel for _, (parcel,) in copies.take(number)]
        found = _neighbourhood(seekers[number], foreign, share.columns, settings)
        neighbourhoods.add(number, found)
        del blocks[number], state[number, "nearest"]
        state.pop((number, "edges"), None)

    with team.monitor.phase("boundary"):
        route, asked = Route(team), Post(team, requests())
        for home in seekers:
            for host, places in asked.take(home):
                route.add(home, host, places)
        copies = route.carry(lambda number: [blocks[number].copies])
        neighbourhoods = Neighbourhoods(team, route)
        team.for_own(count, list_neighbours)
        neighbourhoods.finish(count, settings, results)
    return pile_rows


def _edges_between(a: _Seeker, first: Block, b: _Seeker, second: Block) -> list[_Edges]:
    side_a = first.side(a.nearest())
    sides = side_a, side_a if a is b else second.side(b.nearest())
    edges: list[list[_Edges]] = [[], []]
    for found in close_pairs(first, second, *sides):
        directions = (found.a, found.b + b.number * _BLOCK), (found.b, found.a + a.number * _BLOCK)
        for parts, side, ends in zip(edges, sides, directions, strict=True):
            parts.append(_Edges(*ends, found.squares).within(side.nearest))
            # Most early edges have been beaten since.
            if sum(len(part.points) for part in parts[1:]) > max(
                side.nearest.size, len(parts[0].points)
            ):
                parts[:] = [_joined(parts, side.nearest)]
    return [_joined(parts, side.nearest) for parts, side in zip(edges, sides, strict=True)]


def _neighbourhood(
    seeker: _Seeker, foreign_copies: list[Array], columns: int, settings: Settings
) -> Neighbourhood:
    """Its lists number the block's own locations first, and then the foreign ones."""
    block, edges = seeker.block.get(), seeker.edges()
    own, order = np.arange(len(block.copies)), np.argsort(edges.points)
    homes, others = np.divmod(edges.others[order], _BLOCK)
    is_foreign = homes != seeker.number
    foreign, places = np.unique(edges.others[order[is_foreign]], return_inverse=True)
    others[is_foreign] = len(own) + places
    offsets = np.concatenate([[0], np.cumsum(np.bincount(edges.points, minlength=len(own)))])
    lists = Neighbours(offsets, others.astype(np.int32), edges.squares[order])

    copies, squares = np.concatenate([block.copies, *foreign_copies]), seeker.nearest()[:, 0].copy()
    squares = np.concatenate([squares, np.zeros(len(foreign))])
    values = Values(
        copies, squares, np.ones(len(copies), np.bool_), np.full(len(copies), UNFINISHED)
    )
    if settings.counts_rows:
        cut_to(settings.k, Level(lists, values), settings)
    levels = with_smaller_k(Level(lists, values), unfinished_like(values, settings), settings)
    senders, guests = foreign // _BLOCK, np.arange(len(foreign))
    return Neighbourhood(
        Locations(
            np.ascontiguousarray(block.locations.points[:, :columns]), block.locations.members
        ),
        [Values._make(array[: len(own)].copy() for array in level.values) for level in levels],
        own,
        own,
        levels,
        own,
        senders,
        guests - np.searchsorted(senders, senders),
        guests + len(own),
    )
