"""Large k and awkward shapes: the results are exact, and the counted work stays in proportion."""

import numpy as np
import oracle
import pytest
from cases import Case
from numpy.testing import assert_array_equal
from running import collect_scores, read, solve
from test_definition import check

from dtolf_mpi import nearest_neighbours
from dtolf_mpi.detectors.lof import elimination
from dtolf_mpi.detectors.settings import Settings


def line(random, rows, columns):
    return random.random((rows, 1)) * np.linspace(0.5, 1, columns)


def lattice(random, rows, columns):
    return random.integers(round(2 * rows ** (1 / columns)), size=(rows, columns)) * 1.0


def clumps(random, rows, columns):
    """A radius that suits one leaf is far too large or too small for the next."""
    sizes = 10.0 ** random.integers(-12, 0, (12, 1))
    own = random.integers(12, size=rows)
    return random.random((12, columns))[own] + random.normal(size=(rows, columns)) * sizes[own]


def heavy_tails(random, rows, columns):
    return random.lognormal(0, 4, (rows, columns))


SHAPES = line, lattice, clumps, heavy_tails


@pytest.mark.parametrize("k", [9, 60, 300])
@pytest.mark.parametrize("shape", SHAPES)
def test_neighbours_are_those_of_brute_force(shape, k):
    for columns in (2, 3, 6):
        points = shape(np.random.default_rng(k), 1500, columns)
        squares = np.array([oracle.squared_distances(point, points) for point in points])
        np.fill_diagonal(squares, np.inf)
        found = nearest_neighbours(points, k, engine="boxes")
        assert_array_equal(found.neighbour, squares.argsort(kind="stable")[:, :k])
        assert_array_equal(found.distance, np.sqrt(np.sort(squares)[:, :k]))


@pytest.mark.parametrize("k", [9, 130])
@pytest.mark.parametrize("shape", SHAPES)
def test_scores_are_those_of_the_definition(shape, k):
    case = Case(shape.__name__, shape(np.random.default_rng(k), 1500, 2), k, 20, "distinct", 3)
    check(case, *solve(case))


def counts_of(points):
    (rows,) = read([points], None, 1, partitions=4)
    collect_scores(rows, Settings(20))
    return rows.job.monitor.counts


def test_elimination_on_a_slanted_line_takes_few_steps(monkeypatch):
    steps, mark = [], elimination.mark_near_segments

    def counting(*given):
        mark(*given)
        steps.append(given[-1].steps[0])

    monkeypatch.setattr(elimination, "mark_near_segments", counting)
    counts_of(line(np.random.default_rng(0), 200_000, 3))
    assert 0 < sum(steps) < 5 * 200_000


def test_heavy_tails_send_few_rows():
    """With one cover box for each leaf, three quarters of the rows would be sent."""
    assert counts_of(heavy_tails(np.random.default_rng(0), 200_000, 2))["sent"] < 0.3 * 200_000


def test_partitions_of_at_most_k_locations_give_no_warning():
    """None of their k-distances has a bound yet."""
    points = np.random.default_rng(0).permutation(72)[:, None] * 1.0
    case = Case("few", points, 40, 3, "distinct", 2)
    check(case, *solve(case))


def test_long_lists_are_left_to_boxes_where_blocks_would_spend_more_on_heaps():
    engines, points = [], np.random.default_rng(0).random((3000, 24))
    for k in (5, 500):
        (rows,) = read([points], None, 1)
        collect_scores(rows, Settings(k))
        engines.append(rows.job.monitor.facts["engine"])
    assert engines == ["blocks", "boxes"]
