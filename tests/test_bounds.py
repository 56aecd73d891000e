"""Each bound against the truth. test_unsound_bounds.py shows that these tests can fail."""

import sys
from collections import Counter
from functools import cached_property

import numpy as np
import oracle
import pytest
from cases import Case, make_case
from numpy.testing import assert_array_equal
from running import read, run, solve
from scipy.linalg import hadamard

from dtolf_mpi import closest_pairs, nearest_neighbours
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.detectors.lof import pruning
from dtolf_mpi.detectors.lof.elimination import find_unsafe, keep_remainder
from dtolf_mpi.detectors.lof.local import search_partition
from dtolf_mpi.detectors.results import TopScores, Wanted
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.kernels import codes
from dtolf_mpi.kernels.space import EUCLIDEAN, LARGEST, SUM, SUM_OF_SQUARES
from dtolf_mpi.partition.shuffle import Partition
from dtolf_mpi.search.blocks.filters import Float32Filter, Uint8Filter
from dtolf_mpi.search.blocks.projection import Projection
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.neighbours import NeighbourSettings, find_neighbours

# Row 0 scores nearly twice the ratio of the k-distances around it.
TIGHT = np.repeat([-2.01, 0, 1, 2, -4.02, -5, -6], [1, 30, 900, 1, 1, 1, 1])


class Corner:
    """The local pass over the points below `high`, beside the truth about all points."""

    def __init__(self, points, high, k, duplicates="distinct"):
        self.points, self.k, self.duplicates = points, k, duplicates
        self.box = np.full(points.shape[1], -np.inf), np.array(high, float)
        self.inside = (points < high).all(axis=1)
        rows = np.flatnonzero(self.inside)
        index = Boxes(EUCLIDEAN).index(Partition(points[rows], rows, rows[:0], rows[:0]))
        self.searched = search_partition(index, self.box, Settings(k, duplicates))
        self.rows = index.members.first_rows
        self.settled = np.flatnonzero(self.searched.state.settled)

    @cached_property
    def truth(self):
        """The scores and the k-distances."""
        return [each[self.rows] for each in oracle.lof(self.points, self.k, self.duplicates)]

    def unsafe_rows(self):
        world = self.points.min(axis=0), self.points.max(axis=0)
        return set(
            self.rows[find_unsafe(self.searched.tree, self.box, world, self.searched.settings)]
        )

    def needed_rows(self):
        locations, needed = np.unique(self.points + 0.0, axis=0), set()
        for foreign in self.points[~self.inside]:
            limit = np.sort(oracle.squared_distances(foreign, locations))[self.k]
            needed |= set(
                self.rows[oracle.squared_distances(foreign, self.points[self.rows]) <= limit]
            )
        return needed


@pytest.fixture(scope="module")
def corners():
    corners = []
    for case in map(make_case, range(1000, 1130)):
        points = oracle.as_vectors(case.points, case.metric)
        high = np.full(case.points.shape[1], np.inf)
        high[:2] = np.quantile(points[:, :2], 0.7, axis=0, method="higher")
        corners.append(Corner(points, high, min(case.k, 8), case.duplicates))
    return corners


@pytest.fixture(scope="module")
def hard_corners():
    # 8 is settled, and its neighbour 9.99 looks as sparse until the crowd beyond the face is seen.
    crowded = np.array([0, 2, 4, 6, 8, 9.99, 10, 10.001, 10.002, 10.003])
    # The end of a sparse run has a neighbour in the dense run beside it, which is another leaf.
    two_leaves = np.concatenate([np.arange(-12.0, 0), np.arange(12) * 1e-3, [12.0]])
    return [
        Corner(line[:, None], [face], 2)
        for line, face in [(TIGHT, np.inf), (crowded, 10), (two_leaves, np.inf)]
    ]


@pytest.mark.parametrize("is_tight", [False, True])
def test_no_score_exceeds_its_point_ceiling(is_tight, corners, hard_corners):
    for corner in corners + hard_corners:
        ceilings = pruning.point_ceilings(corner.searched, corner.settled, is_tight)
        scores, _ = corner.truth
        assert (scores[corner.settled] <= ceilings).all()


def test_tight_ceilings_are_near_the_scores_of_even_data():
    corner = Corner(np.random.default_rng(0).random((1000, 2)), [np.inf] * 2, 20)
    ceilings = pruning.point_ceilings(corner.searched, corner.settled, True)
    assert 1 <= np.median(ceilings / corner.truth[0][corner.settled]) < 1.1


@pytest.mark.parametrize("is_tight", [False, True])
def test_no_cosine_score_exceeds_its_ceiling(is_tight):
    """The tight case on a short arc, where 1 - cos squares every ratio."""
    points = np.column_stack([np.cos(TIGHT / 100), np.sin(TIGHT / 100)])
    corner = Corner(oracle.as_vectors(points, "cosine"), [np.inf] * 2, 2)
    corner.searched.settings = Settings(2, metric=Metric("cosine"))
    scores = oracle.lof(points, 2, metric="cosine")[0][corner.rows]
    assert (scores <= pruning.point_ceilings(corner.searched, corner.settled, is_tight)).all()


def test_no_cell_ceiling_is_below_a_point_ceiling(corners, hard_corners):
    for corner in corners + hard_corners:
        by_cell = pruning.cell_ceilings(corner.searched)[corner.settled]
        by_point = pruning.point_ceilings(corner.searched, corner.settled, False)
        assert (by_point <= by_cell * (1 + 1e-12)).all()  # they round differently


def test_unsettled_points_are_never_pruned(corners):
    for corner in corners:
        ranking = TopScores(*read([corner.points], None, 1), Wanted(1), Settings(1))
        ranking.best.threshold = (-1e300, 0)
        unfinished = pruning.finish_contenders(corner.searched, ranking, lambda _: None, Counter())
        assert set(np.flatnonzero(~corner.searched.state.settled)) <= set(unfinished)


def test_a_ceiling_equal_to_the_threshold_prunes_nothing():
    """Under the textbook rule, all neighbours of piles score infinity, and the first row wins."""
    points = np.repeat(np.arange(60.0)[::-1] ** 1.5, [1, 4] * 30)[:, None]
    _, outliers = solve(Case("ties", points, 2, 2, "count", 2))
    assert_array_equal(outliers.row, [0, 5])


def test_a_ball_that_touches_a_face_is_unsettled():
    corner = Corner(np.arange(9.0)[:, None], [5], k=1)
    assert sorted(corner.rows[corner.settled]) == [0, 1, 2, 3]


def test_k_distances_lie_between_their_floors_and_local_values(corners):
    for corner in corners:
        local, (_, k_distance) = np.sqrt(corner.searched.state.squares), corner.truth
        assert (np.sqrt(corner.searched.floors) <= k_distance).all()
        assert (k_distance <= local).all()
        assert_array_equal(local[corner.settled], k_distance[corner.settled])


def test_every_neighbour_of_a_foreign_point_is_unsafe(corners):
    for corner in corners:
        assert corner.needed_rows() <= corner.unsafe_rows()


def test_the_remainder_holds_all_that_an_unfinished_score_reads(corners):
    for corner in corners:
        searched = corner.searched
        unfinished = np.flatnonzero(~searched.state.settled)  # as if all others were pruned
        kept = keep_remainder(searched, unfinished[:0], unfinished)
        density_of = dict(
            zip(kept.members.rows[kept.members.runs[:-1]], kept.state.density, strict=True)
        )
        lists = np.split(searched.lists.others, searched.lists.offsets[1:])
        for point in unfinished:
            for other in [point, *lists[point]]:
                assert corner.rows[other] in density_of
                assert density_of[corner.rows[other]] or set(corner.rows[lists[other]]) <= set(
                    density_of
                )


def test_the_remainder_holds_every_tie_of_a_crowded_point():
    """All 100 others tie as neighbours of the far point, and its list has room for fewer."""
    searched = Corner(np.append(np.arange(100) / 100, 1e30)[:, None], [np.inf], k=2).searched
    (far,) = unfinished = np.flatnonzero(~searched.state.settled)
    assert searched.lists.sizes[far] < 100
    assert len(keep_remainder(searched, unfinished[:0], unfinished).points) == 101


def test_a_point_so_far_that_all_distances_tie_makes_all_unsafe():
    corner = Corner(np.append(np.arange(100) / 100, 1e17)[:, None], [1], k=2)
    assert corner.needed_rows() == corner.unsafe_rows() == set(range(100))


def test_only_a_band_along_the_faces_is_unsafe():
    corner = Corner(np.random.default_rng(0).random((3000, 2)), [0.9, 0.9], k=3)
    assert len(corner.needed_rows()) <= len(corner.unsafe_rows()) < 0.25 * len(corner.rows)


def neighbours_of(points, k, engine, partitions):
    datasets = read([points], None, 1, partitions=partitions)
    blocks = find_neighbours(datasets, NeighbourSettings(k, engine=engine))
    return np.concatenate([rows for _, (rows, _) in blocks])


def test_a_query_that_touches_a_face_finds_the_earlier_row_beyond_it():
    """The values are one step apart, so every cut lies on one."""
    points = 1 + np.arange(40)[::-1, None] * 2.0**-52
    assert_array_equal(neighbours_of(points, 1, "boxes", 4)[1:, 0], np.arange(39))


def test_blocks_keep_the_earliest_rows_of_many_ties(monkeypatch):
    """All distances are equal, and a block of several tiles has an order of its own."""
    monkeypatch.setattr("dtolf_mpi.search.blocks.block.TILE", 16)
    monkeypatch.setattr(
        "dtolf_mpi.search.blocks.block.nearest_centres", lambda codes, _: np.arange(len(codes)) < 9
    )
    neighbours = neighbours_of(hadamard(64, float), 5, "blocks", 1)
    assert_array_equal(neighbours[5:], [range(5)] * 59)


def test_a_tie_on_a_later_band_wins_on_its_second_row():
    """Row 0 is one bit from each of the next 64, so any band fills the list with its pairs."""
    hashes = np.random.default_rng(0).integers(2**64, size=1000, dtype=np.uint64)
    hashes[1:65] = hashes[0] ^ 2 ** np.arange(64, dtype=np.uint64)
    pairs = closest_pairs(hashes, 10, metric="bits", engine="boxes", threads=1)
    assert_array_equal([pairs.row_a, pairs.row_b], [[0] * 10, range(1, 11)])


def coarse_squares(filter, points):
    """And the slack of a pair."""
    factors, slack = filter.factors(points)
    room = np.empty((len(points) + codes.SPARE_ROWS) * (len(points) + 16), np.float32)
    return filter.squares(factors, filter.opposite(factors), room)[:, : len(points)], 2 * slack


@pytest.mark.parametrize("seed", range(48))
def test_no_coarse_square_exceeds_its_limit(seed):
    points = make_case(seed).points.astype(float)
    axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(points.shape[1],) * 2))[0]
    distances = np.sqrt([oracle.squared_distances(point, points) for point in points])
    whole, step = Projection.around(points), [0.3, 0.01, 2.0**-20][seed % 3]
    for projection in (whole, whole.onto(axes[:, :3]), whole.onto(axes * 1.01)):
        for filter in (Float32Filter(projection), Uint8Filter(projection, EUCLIDEAN, step)):
            squares, slack = coarse_squares(filter, points)
            with np.errstate(over="ignore"):
                assert (squares <= np.float32((distances * filter.gain + slack) ** 2)).all()
    for norm, total in [(SUM, np.sum), (LARGEST, np.max)]:
        filter = Uint8Filter(whole, EUCLIDEAN._replace(norm=norm), step)
        coarse, slack = coarse_squares(filter, points)
        assert (coarse <= total(np.abs(points[:, None] - points), 2) * filter.gain + slack).all()


@pytest.mark.parametrize("norm", [SUM_OF_SQUARES, SUM, LARGEST], ids=["squares", "sum", "largest"])
@pytest.mark.parametrize("step", [0.02, 1.0])
def test_tails_keep_far_points_apart_and_bring_no_square_over_its_limit(norm, step):
    """The first points lie on one axis, beyond the bytes, where the bound is the distance."""
    random, space = np.random.default_rng(0), EUCLIDEAN._replace(norm=norm)
    points = random.lognormal(0, 2, (200, 5)) * random.choice([-1, 1], (200, 5))
    points[:40] = np.linspace(-300, 300, 40)[:, None] * step * np.eye(5)[0]
    distances = np.linalg.norm(points[:, None] - points, space.power, axis=2)
    filter = Uint8Filter(Projection(np.zeros(5), 1.0, None), space, step, tails=8)
    coarse, slack = coarse_squares(filter, points)
    coarse = np.sqrt(coarse) if norm == SUM_OF_SQUARES else coarse
    assert (coarse <= distances * filter.gain + slack).all()
    assert coarse[0, 5] > 0.8 * distances[0, 5] / step


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 2), ("manhattan", 1)])
def test_heavy_tails_in_bytes_give_the_true_neighbours(metric, power, monkeypatch):
    points, used = np.random.default_rng(0).lognormal(0, 2, (1500, 24)), set()

    def with_tails_only(trial, filter, *rest):
        return 0.0 if filter.tails else np.inf

    def factors(filter, points, sound=Uint8Filter.factors):
        used.add(filter.tails)
        return sound(filter, points)

    monkeypatch.setattr("dtolf_mpi.search.costs.Trial._cost_in_bytes", with_tails_only)
    monkeypatch.setattr(Uint8Filter, "factors", factors)
    found = nearest_neighbours(points, 5, metric=metric, engine="blocks")
    truth = [np.linalg.norm(points - point, power, axis=1).argsort()[1:6] for point in points]
    assert_array_equal(found.neighbour, truth)
    assert 8 in used


def test_byte_codes_of_whole_steps_give_exact_squares():
    points = np.random.default_rng(0).integers(-128, 128, (37, 21)).astype(float)
    unchanged, steps = Projection(np.zeros(21), 1.0, None), np.abs(points[:, None] - points)
    truths = {SUM_OF_SQUARES: (steps**2).sum(2), SUM: steps.sum(2), LARGEST: steps.max(2)}
    for norm, truth in truths.items():
        filter = Uint8Filter(unchanged, EUCLIDEAN._replace(norm=norm), 1.0)
        assert_array_equal(coarse_squares(filter, points)[0], truth)


def test_byte_codes_are_exact_for_small_whole_numbers_only():
    """A block with no slack is taken as exact, and the sample may have missed its fractions."""
    points = np.random.default_rng(0).integers(-9, 10, (37, 21)).astype(float)
    filter = Uint8Filter.for_whole_numbers(points, EUCLIDEAN)
    assert filter.factors(points)[1] == 0
    points[5, 5] += 0.25
    assert filter.factors(points)[1] >= 0.25


@pytest.mark.slow
def test_a_processor_without_byte_products_gives_the_same_squares():
    test = f"{__file__}::{test_byte_codes_of_whole_steps_give_exact_squares.__name__}"
    run(sys.executable, "-m", "pytest", test, env={"NUMBA_CPU_NAME": "generic"})


@pytest.mark.parametrize("may_use_matrix", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 1), (13, 7, 5), (9, 33, 8), (40, 17, 100)])
def test_each_instruction_gives_the_squares_of_the_codes(shape, may_use_matrix, monkeypatch):
    is_matrix = may_use_matrix and codes.has_matrix_products()
    monkeypatch.setattr(codes, "has_matrix_products", lambda: is_matrix)
    random, columns = np.random.default_rng(0), shape[-1]
    a, b = (random.choice([0, 1, 77, 128, 255], (rows, columns)) for rows in shape[:2])
    filter = Uint8Filter(Projection(np.full(columns, 128.0), 1.0, None), EUCLIDEAN, 1.0)
    opposite = filter.opposite(filter.factors(b)[0])
    found = filter.squares(filter.factors(a)[0], opposite, np.empty(5000, np.float32))
    assert_array_equal(found[:, : len(b)], np.square(a[:, None] - b).sum(axis=2))
