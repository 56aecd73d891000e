"""Step 3: safe elimination. Keep what the boundary still needs, and free all else."""

from dataclasses import dataclass

import numpy as np

from dtolf_mpi.arrays import Box, Floats, Ints
from dtolf_mpi.detectors.lof.local import LocalKnn
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels.lists import mark_neighbours
from dtolf_mpi.kernels.regions import mark_near_covers, mark_near_segments, marked, no_marks
from dtolf_mpi.kernels.scores import UNFINISHED, LofState, finish_densities
from dtolf_mpi.kernels.space import SUM_OF_SQUARES, Space
from dtolf_mpi.kernels.tree import Tree
from dtolf_mpi.partition.locations import Members

_UNDERFLOW = 2.0**-511  # a shorter way to a face has a square that has lost digits
_LEAST_STEPS = 2**16  # nodes and points that even a small partition may look at to find safe ones
_LARGE = 4  # a ball is large if its square is over this many times the median


@dataclass
class Remainder:
    """The locations of one partition that outlive its local pass."""

    points: Floats  # (location, column)
    members: Members
    states: list[LofState]  # for each k
    unsafe: Ints
    unfinished: Ints  # their scores are still due
    queries: Ints  # their density or score is still due
    present: Ints  # the queries and their neighbours
    cover: Floats  # (box, low + high + squared reach): every unsettled ball lies in one

    @property
    def state(self) -> LofState:
        return self.states[-1]

    def as_halo(self) -> tuple[Floats, Ints]:
        """What another partition needs first of these locations, as its halo points."""
        return self.points, self.state.copies


def find_unsafe(tree: Tree, box: Box, world: Box, settings: Settings) -> Ints:
    """The locations that a foreign point may have as a neighbour.

    The line from a foreign q to p crosses an inner face, within the `world` box, on some segment b.
    If p is farther than each of k witnesses from every point of b, all k are strictly nearer to q
    than p is. So p is safe only if that holds for every segment of every inner face.

    The argument holds in any norm, round a periodic box, and along a sphere.
    """
    k, count = settings.k, tree.locations
    on_sphere = settings.metric.is_spherical and not settings.metric.separation
    if on_sphere:  # an arc may leave the box of the data
        world = np.full(3, -1.0), np.full(3, 1.0)
    elif settings.metric.periodic:
        wraps = tree.space.periods < np.inf
        world = np.where(wraps, 0, world[0]), np.where(wraps, tree.space.periods, world[1])
    faces = _inner_faces(box, world)
    if not faces:
        return np.empty(0, np.int64)
    # Far less work than the search was. Past three columns, faces are too large for it to pay.
    columns = len(world[0])
    budget = max(256, count // (100 if columns <= 3 else 500))
    if count < k or 8 ** (columns - 1) > budget:  # no bound, or too few segments for a useful one
        return np.arange(count)
    low, high = (np.empty((len(faces) + budget, columns)) for _ in range(2))
    low[: len(faces)], high[: len(faces)] = zip(*faces, strict=True)
    marks = no_marks(tree, k)
    # Between opposite ends of a sphere, chords tell arcs apart only to the root of their rounding.
    margin = 2.0**-23 if on_sphere else rounding_margin(world, tree.space)
    steps = count // 3 + _LEAST_STEPS  # beyond these, a safe point costs more to find than to keep
    mark_near_segments(tree, low, high, len(faces), 1 + 1e-9, margin, on_sphere, steps, marks)
    return marked(tree, marks)


def rounding_margin(world: Box, space: Space) -> float:
    """How much nearer a location must be for its distance to be computed as less, from anywhere."""
    widths = world[1] - world[0]
    diagonal = float(
        np.sqrt(np.square(widths).sum()) if space.norm == SUM_OF_SQUARES else widths.sum()
    )
    diagonal *= 8 if len(space.periods) else 1  # wrapped steps round too, and faces are moved in
    return (len(world[0]) + 4) * 2.0**-52 * diagonal + _UNDERFLOW


def _inner_faces(box: Box, world: Box) -> list[Box]:
    faces = []
    for side in box:
        for column in np.flatnonzero(np.isfinite(side)):
            low, high = np.maximum(box[0], world[0]), np.minimum(box[1], world[1])
            low[column] = high[column] = side[column]
            faces.append((low, high))
    return faces


def keep_remainder(knn: LocalKnn, unsafe: Ints, unfinished: Ints) -> Remainder:
    """Copy out the remainder, so that the partition's arrays can be freed."""
    lists, state = knn.lists, knn.state
    needed, present = (np.zeros(len(state.squares), np.bool_) for _ in range(2))
    # An unfinished score needs its neighbours' densities, and a foreign one those of the unsafe.
    needed[unsafe] = needed[unfinished] = True
    mark_neighbours(lists, unfinished, needed)
    needed[_around_crowded(knn)] = True
    for level in knn.levels:
        finish_densities(*level, np.flatnonzero(needed), knn.settings.metric.form)
    # An unfinished density needs the positions and k-distances of its neighbours in turn.
    present[unfinished] = True
    present |= needed & (state.density == UNFINISHED)
    queries = np.flatnonzero(present)
    mark_neighbours(lists, queries, present)

    remainder = np.flatnonzero(needed | present)
    places = np.empty(len(needed), np.int64)
    places[remainder] = np.arange(len(remainder))
    return Remainder(
        knn.tree.points[remainder],
        knn.members.take(remainder),
        [LofState._make(array[remainder] for array in level.state) for level in knn.levels],
        places[unsafe],
        places[np.sort(unfinished)],
        places[queries],
        places[present],
        _cover(knn.tree, state),
    )


def _around_crowded(knn: LocalKnn) -> Ints:
    """The neighbours of the crowded locations, which their lists may lack."""
    crowded = np.flatnonzero(knn.settings.are_crowded(knn.lists))
    if not len(crowded):
        return crowded
    points, marks = knn.tree.points[crowded], no_marks(knn.tree, knn.settings.k + 1)
    mark_near_covers(knn.tree, points, points, knn.state.squares[crowded], marks)
    return marked(knn.tree, marks)


def _cover(tree: Tree, state: LofState) -> Floats:
    """Boxes of unsettled locations, each with their largest squared k-distance.

    A box for each draws the fewest halo points, but takes a search for each. So the largest balls
    get one, and the others share one for each leaf.
    """
    unsettled, few = np.flatnonzero(~state.settled), max(16, len(state.settled) // 32)
    starts = np.arange(len(unsettled))
    if len(unsettled) > few:
        squares = state.squares[unsettled]
        middle = len(squares) // 2
        median, of_few = (np.partition(squares, place)[place] for place in (middle, -few))
        is_large = (squares > of_few) & (squares / _LARGE > median)
        unsettled, shared = unsettled[is_large], unsettled[~is_large]
        leaves = np.searchsorted(tree.start[tree.leaves], shared, side="right")
        firsts = len(unsettled) + np.flatnonzero(np.diff(leaves, prepend=0))
        starts, unsettled = (
            np.append(starts[: len(unsettled)], firsts),
            np.append(unsettled, shared),
        )
    points = tree.points[unsettled]
    reach = np.maximum.reduceat(state.squares[unsettled], starts)
    return np.column_stack(
        [np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts), reach]
    )
