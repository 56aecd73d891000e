"""Friends-of-friends: the connected groups of all pairs within a radius, with no list of them.

Each box unites its own locations, and *labels* each of its groups by its first row. Every other
pair then links two labels, and all ranks join those links in one `Forest`. A pair of rows is thus
either within one label or the cause of a link, so the groups are exact. Blocks and signatures have
no boxes, so there a label is the first row of one location.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Ints
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.kernels.groups import LinkedTree, find_roots, unite_pairs, unite_trees
from dtolf_mpi.kernels.pairs import PairBuffer
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.pairs.by_keys import find_by_keys
from dtolf_mpi.pairs.forest import Forest
from dtolf_mpi.pairs.joining import Join, RadiusSettings, start_join
from dtolf_mpi.pairs.pieces import Piece, Pieces
from dtolf_mpi.parallel.checkpoint import Keep
from dtolf_mpi.partition.locations import Members
from dtolf_mpi.search.collector import Collector, Listing
from dtolf_mpi.search.engine import LocalIndex, LocalSearch
from dtolf_mpi.search.planner import Client

_CLIENT = Client("groups", find_roots)
# What a listing hands on: links between labels; labels of rows that are in a pair; and labels of
# rows that are in a pair only if their label gets a link.
_LINKS, _PAIRED, _COPIES = range(3)


@dataclass
class GroupSettings(RadiusSettings):
    distinct: bool = False


def find_groups(datasets: Sequence[Dataset], settings: GroupSettings) -> Pieces:
    """Collective. Each row that is in a pair, and the first row of its group. Rows may repeat."""

    def find(inputs: Sequence[Dataset], own: GroupSettings) -> Pieces:
        return groups_of(start_join(inputs, own, _CLIENT), own.distinct)

    return find_by_keys(datasets, settings, _CLIENT.name, find)


def groups_of(
    join: Join, distinct: bool = False, lone: Callable[[Ints, Ints], None] | None = None
) -> Pieces:
    """Collective. As `find_groups`, for a join that is ready.

    Given `lone`, the groups that are only copies of one location go there instead.
    """
    collector = _GroupCollector(join, distinct, lone)
    join.run(collector)
    with collector.job.monitor.phase("reduce"):
        return collector.finish()


class _Labelled(NamedTuple):
    kind: int
    rows: Ints
    labels: Ints


class _GroupCollector(Collector):
    def __init__(
        self, join: Join, distinct: bool, lone: Callable[[Ints, Ints], None] | None
    ) -> None:
        super().__init__(job := join.inputs[0].job, join.demand.limit)
        self.distinct, self._forest = distinct, Forest(job.budget)
        self._paired, self._lone = Pieces(job), lone
        # Copies are a pair, unless pairs must cross from one input to the other.
        self._copies = Pieces(job) if len(join.inputs) == 2 or lone else self._paired

    def listing_for(self, keep: Keep[_Labelled]) -> Listing:
        return _GroupListing(self, keep)

    def keep(self, found: _Labelled) -> None:
        if found.kind == _LINKS:
            self._forest.add(found.rows, found.labels)
        else:
            (self._paired if found.kind == _PAIRED else self._copies).add(found[1:])

    def finish(self) -> Pieces:
        """Collective."""
        team, found = self.job.team, Pieces(self.job)
        with team.collective_errors():
            for copies in () if self.distinct else self.pile_copies():
                self._copies.add(copies)
            own = self._forest.groups()
        for rank in range(team.size):
            links = team.broadcast(own, rank)
            with team.collective_errors():
                if rank != team.rank:
                    self._forest.add(*links)
        with team.collective_errors():
            labels, groups = self._forest.groups()
            found.add((labels[team.rank :: team.size], groups[team.rank :: team.size]))
            for piece in self._relabelled(labels, groups):
                found.add(piece)
        return found

    def _relabelled(self, labels: Ints, groups: Ints) -> Iterator[Piece]:
        ended = np.append(labels, -1)
        for pieces in (self._paired, self._copies):
            for rows, own in pieces.drain():
                places = labels.searchsorted(own)
                linked = np.flatnonzero(is_linked := ended[places] == own)
                own[linked] = groups[places[linked]]
                yield (rows, own) if pieces is self._paired else (rows[linked], own[linked])
                if self._lone and pieces is self._copies:
                    self._lone(rows[~is_linked], own[~is_linked])


class _GroupListing(Listing):
    collector: _GroupCollector

    def add_copies(self, members: Members, side: int | None) -> None:
        if members.has_copies and not self.collector.distinct:
            repeated = np.flatnonzero(members.sizes > 1)
            self._label(_COPIES, members.take(repeated), members.first_rows[repeated])

    def add(self, found: PairBuffer, a: Members, b: Members) -> None:
        in_a, in_b = self._wanted(found)
        self.keep(_Labelled(_LINKS, a.rows[a.runs[in_a]], b.rows[b.runs[in_b]]))

    def add_close_pairs(self, search: LocalSearch, a: LocalIndex, b: LocalIndex) -> None:
        """The members are labels. Locations with the same label are one group from the start."""
        sides = [a] if a is b else [a, b]
        labels = np.concatenate([side.members.first_rows for side in sides])
        _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
        roots = self._roots(search, sides, firsts[places])
        moved = firsts[roots[firsts] != firsts]
        self.keep(_Labelled(_LINKS, labels[moved], labels[roots[moved]]))

    def add_box(self, search: LocalSearch, sides: list[LocalIndex]) -> list[LocalIndex]:
        first_rows = np.concatenate([side.members.first_rows for side in sides])
        roots, labels = self._roots(search, sides, np.arange(len(first_rows))), first_rows.copy()
        is_paired = roots != np.arange(len(roots))
        joined = np.flatnonzero(is_paired)
        np.minimum.at(labels, roots[joined], first_rows[joined])
        labels[joined], is_paired[roots[joined]] = labels[roots[joined]], True
        if len(piles := self.collector.pile_firsts):  # their other rows know only the first
            own = np.flatnonzero(np.isin(first_rows, piles) & is_paired)
            self.keep(_Labelled(_LINKS, first_rows[own], labels[own]))
        edge, labelled = [len(sides[0].copies)], []
        for side, own, flags in zip(
            sides, np.split(labels, edge), np.split(is_paired, edge), strict=False
        ):
            paired, most = np.flatnonzero(flags), 1 if self.collector.distinct else None
            self._label(_PAIRED, side.members.take(paired, most), own[paired])
            if side.members.has_copies:
                self.add_copies(side.members.take(np.flatnonzero(~flags)), None)
            labelled.append(side._replace(members=Members(own, np.arange(len(own) + 1))))
        return labelled

    def _label(self, kind: int, members: Members, labels: Ints) -> None:
        self.keep(_Labelled(kind, members.rows, labels.repeat(members.sizes)))

    def _wanted(self, found: PairBuffer) -> tuple[Array, Array]:
        self.collector.job.check_running()
        above, limit = self._span
        is_wanted = (above < found.squares) & (found.squares <= limit)
        return found.a[is_wanted], found.b[is_wanted]

    @property
    def _span(self) -> tuple[float, float]:
        return 0.0 if self.collector.distinct else -1.0, self.collector.limit

    def _roots(self, search: LocalSearch, sides: list[LocalIndex], links: Ints) -> Ints:
        """Unite the close pairs in `links`, where a second side follows the first."""
        a, b = sides[0], sides[-1]
        first_b = len(links) - len(b.copies)
        if not isinstance(a.structure, Tree):
            for found in search.close_pairs(a, b, lambda: self.collector.limit):
                in_a, in_b = self._wanted(found)
                unite_pairs(in_a, in_b + first_b, links)
        elif len(a.copies) and len(b.copies):
            trees = [
                LinkedTree(side.structure, first, np.full(len(side.structure.child), -1))
                for side, first in zip(sides, (0, first_b), strict=False)
            ]
            stack = np.empty(2 * (a.structure.depth + b.structure.depth + 2), np.int32)
            unite_trees(trees[0], trees[-1], a is b, self._span, links, stack)
        find_roots(links)
        return links
