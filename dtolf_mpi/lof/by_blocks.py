"""Neighbour lists from the block engine, handed to the same scorer."""

import threading
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.blocks.meeting import Block, close_pairs, make_blocks
from dtolf_mpi.blocks.projection import Projection
from dtolf_mpi.blocks.schedule import Errand, meet_all
from dtolf_mpi.kernels.lists import Neighbours, count_rows
from dtolf_mpi.kernels.scores import UNFINISHED, Values, finish_densities
from dtolf_mpi.kernels.search import UNBOUNDED
from dtolf_mpi.kernels.tiles import offer_squares
from dtolf_mpi.lof.results import Results
from dtolf_mpi.lof.scoring import Scored, score
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.route import Lookup
from dtolf_mpi.partition.share import Share


class _Edges(NamedTuple):
    points: Ints  # within one block
    others: Ints  # numbered across all blocks
    squares: Floats

    @staticmethod
    def joined(parts: list["_Edges"], nearest: Floats) -> "_Edges":
        """Those that are within their point's k-th least square. An equal one ties, and stays."""
        empty = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        edges = _Edges._make(map(np.concatenate, zip(empty, *parts, strict=True)))
        kept = edges.squares <= nearest[edges.points, 0]
        return _Edges._make(array[kept] for array in edges)


class _Seeker:
    """A block and the best neighbours met so far. A visitor takes the squares, but no edges."""

    def __init__(self, block: Block, first: int, nearest: Floats) -> None:
        self.block, self.first, self.nearest = block, first, nearest
        self.edges = _Edges.joined([], nearest)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Seeker, (self.block, self.first, self.nearest)

    def absorb(self, edges: _Edges) -> None:
        with self._lock:
            nearest = self.nearest.copy()  # another thread may be copying or sending the old one
            offer_squares(nearest, edges.points, edges.squares)
            self.nearest, self.edges = nearest, _Edges.joined([self.edges, edges], nearest)


def _meet(a: _Seeker, b: _Seeker) -> None:
    """Works on copies of the heaps, so that a block can be in several meetings at once."""
    side_a = a.block.side(a.nearest.copy())
    side_b = side_a if a is b else b.block.side(b.nearest.copy())
    of_a, of_b = [], []
    for found in close_pairs(a.block, b.block, side_a, side_b):
        of_a.append(
            _Edges.joined([_Edges(found.a, found.b + b.first, found.squares)], side_a.nearest)
        )
        of_b.append(
            _Edges.joined([_Edges(found.b, found.a + a.first, found.squares)], side_b.nearest)
        )
    a.absorb(_Edges.joined(of_a, side_a.nearest))
    b.absorb(_Edges.joined(of_b, side_b.nearest))


def score_by_blocks(
    share: Share, projection: Projection, settings: Settings, results: Results
) -> None:
    """Collective. Empties `share`, and hands every score to `results`."""
    team, columns = share.team, share.columns
    blocks = make_blocks(share, projection, settings.partitions_per_rank)
    sizes = [len(block.factors) for block in blocks]
    starts = np.cumsum([0, *team.gather_everywhere(sum(sizes))])
    settings.require_locations(int(starts[-1]))
    edges = np.cumsum([0, *sizes])
    k = min(settings.k, int(starts[-1]))
    seekers = [
        _Seeker(block, int(starts[team.rank] + edge), np.full((size, k), UNBOUNDED))
        for block, edge, size in zip(blocks, edges, sizes, strict=False)
    ]
    with team.monitor.phase("meetings"):
        meet_all(team, seekers, _meet, errand=Errand(lambda visitor: visitor.edges, _Seeker.absorb))
    team.monitor.count("sent", sum(sizes) * (team.size // 2))

    with team.monitor.phase("boundary"):
        lists, foreign = _as_lists(seekers, edges, starts[team.rank])
        lookup, own = Lookup(team, foreign, starts), np.arange(edges[-1])

        def with_foreign(array: Array) -> Array:
            return np.concatenate([array[: len(own)], lookup.answer(array[lookup.asked])])

        copies = with_foreign(np.concatenate([block.locations.members.sizes for block in blocks]))
        squares = np.concatenate([seeker.nearest[:, 0] for seeker in seekers])
        if settings.counts_rows:
            count_rows(lists, settings.k, copies, squares)
        values = Values(
            copies,
            with_foreign(squares),
            np.ones(len(copies), np.bool_),
            np.full(len(copies), UNFINISHED),
        )
        finish_densities(lists, values, own, settings.rooted)
        values = values._replace(density=with_foreign(values.density))
        for block, start, stop in zip(blocks, edges, edges[1:], strict=False):
            points, members = block.locations
            scores, known = (
                score(lists, values, own[start:stop], settings),
                Values._make(array[start:stop] for array in values),
            )
            results.add(Scored(scores, own[: stop - start], points.T[:columns], known, members))


def _as_lists(seekers: list[_Seeker], edges: Ints, first: int) -> tuple[Neighbours, Ints]:
    """Lists that index this rank's locations and then foreign ones, and the latter's numbers."""
    points = np.concatenate(
        [seeker.edges.points + edge for seeker, edge in zip(seekers, edges, strict=False)]
    )
    order, count = np.argsort(points), edges[-1]
    others = np.concatenate([seeker.edges.others for seeker in seekers])[order] - first
    squares = np.concatenate([seeker.edges.squares for seeker in seekers])[order]
    is_foreign = (others < 0) | (others >= count)
    foreign, places = np.unique(others[is_foreign], return_inverse=True)
    others[is_foreign] = count + places
    offsets = np.concatenate([[0], np.cumsum(np.bincount(points, minlength=count))])
    return Neighbours(offsets, others.astype(np.int32), squares), foreign + first
