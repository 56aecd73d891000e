"""What the block engine skips, against brute force. test_unsound_bounds.py makes these fail."""

import block_cases
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from running import on_ranks, read

from dtolf_mpi import top_outliers
from dtolf_mpi.kernels import codes
from dtolf_mpi.kernels.lists import NO_MEMBERS
from dtolf_mpi.kernels.space import EUCLIDEAN
from dtolf_mpi.partition.buckets import into_buckets
from dtolf_mpi.partition.footprint import Footprint
from dtolf_mpi.search.blocks import block, dealing, isolated
from dtolf_mpi.search.blocks.block import Block
from dtolf_mpi.search.blocks.block_pair import BlockPair
from dtolf_mpi.search.blocks.filters import Float32Filter, Uint8Filter
from dtolf_mpi.search.blocks.projection import Projection


def exact_filter(columns):
    unchanged = Projection(np.zeros(columns), 1.0, None)
    return Uint8Filter(unchanged, EUCLIDEAN, 1.0, can_be_exact=True)


def all_squares(a, b):
    return np.array([oracle.squared_distances(row, b.points) for row in a.points])


def pairs_in(batches):
    return sorted(pair for found in batches for pair in zip(found.a, found.b, strict=True))


@pytest.mark.parametrize("gap", [1, 3, 7])
def test_heights_keep_a_pair_at_exactly_the_limit(gap):
    """On the line through both centres, the bound from the heights is the square itself."""
    filter, line = exact_filter(2), np.arange(48.0)[:, None] * [1, 0]
    a, b = (Block.of(filter, points)[0] for points in (line - line[47], line + line[gap]))
    b = Block.joined([b] * 6)  # a narrow block would get no heights
    found = pairs_in(BlockPair(filter, a, b).close_pairs(lambda: float(gap**2)))
    assert found == [(47, first) for first in range(0, 288, 48)]


@pytest.mark.parametrize("seed", range(12))
def test_limits_in_registers_keep_every_tie(seed, monkeypatch):
    """Each row's limit is one of its squares, on either side, with odd and even norms."""
    is_matrix = seed % 2 and codes.has_matrix_products()
    monkeypatch.setattr(codes, "has_matrix_products", lambda: is_matrix)
    monkeypatch.setattr(block, "TILE", 32)
    random, filter = np.random.default_rng(seed), exact_filter(21)
    monkeypatch.setattr(BlockPair, "_head", lambda *_: 8 * (seed % 3))
    centres = random.integers(-30, 30, (4, 21)) * (np.arange(21) < 8)
    # Most rows differ in their heads alone, so that those decide at the limit itself.
    noise = random.integers(-3, 4, (700, 21)) * (
        (np.arange(21) < 8) | (random.random((700, 1)) < 0.2)
    )
    points = (centres[random.integers(4, size=700)] + noise).astype(float)
    a, b = (Block.of(filter, own)[0] for own in np.split(points, [333]))
    squares = all_squares(a, b)
    heaps = tuple(np.sort(own)[:, 2:3].repeat(3, axis=1) for own in (squares, squares.T))
    expected = [
        np.argwhere(own <= tops[:, :1])
        for own, tops in zip((squares, squares.T), heaps, strict=True)
    ]
    found = BlockPair(filter, a, b).edges(heaps, 1000, (NO_MEMBERS, NO_MEMBERS))
    for edges, truth in zip(found, expected, strict=True):
        assert sorted(zip(edges.queries, edges.others, strict=True)) == list(map(tuple, truth))


@pytest.mark.parametrize("seed", range(12))
def test_no_seed_is_below_the_kth_square(seed, monkeypatch):
    monkeypatch.setattr(block, "TILE", [32, 512][seed // 6])
    points = np.unique(block_cases.clustered(np.random.default_rng(seed), seed % 2), axis=0)
    projection, k = Projection.around(points.astype(float)), [1, 7, 100][seed % 3]
    for filter in (Float32Filter(projection), Uint8Filter(projection, EUCLIDEAN, 0.01)):
        own, _ = Block.of(filter, points)
        own_floats = own._replace(points=own.points.astype(float))
        truth, bounds = np.sort(all_squares(own_floats, own_floats))[:, k], own.bounds(filter, k)
        assert (bounds >= truth).all()
        assert np.isfinite(bounds).all()


@pytest.mark.parametrize("seed", range(36))
def test_rankings_in_rounds_equal_brute_force(seed, either_filter):
    block_cases.check(seed)


@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5))])
def test_rankings_in_rounds_on_ranks(ranks):
    on_ranks(ranks, "rankings_in_rounds", 50 * ranks, 6)


def test_a_bound_at_the_floor_stays():
    """All ends of these rods tie, and the first rows must win in whichever round they come."""
    rods = np.arange(300.0)[:, None] * [50, 0, 0]
    points = np.random.default_rng(0).permutation(np.concatenate([rods, np.add(rods, [0, 3, 4])]))
    with block_cases.shrunk(tried=np.inf):
        found = top_outliers(points, 1, 5, rank_by="k-distance", engine="blocks")
    assert found.row.tolist() == [0, 1, 2, 3, 4]


def test_few_pairs_are_compared_to_rank_by_distance(monkeypatch):
    random, compared = np.random.default_rng(0), []
    points = random.normal(size=(30, 16))[random.integers(30, size=20_000)] * 5
    points += random.normal(size=points.shape)

    class Counted(BlockPair):
        def __init__(self, filter, a, b):
            compared.append(len(a.points) * len(b.points))
            super().__init__(filter, a, b)

    monkeypatch.setattr(isolated, "BlockPair", Counted)
    monkeypatch.setattr("dtolf_mpi.search.blocks.engine.BlockPair", None)
    top_outliers(points, top=20, rank_by="k-distance", engine="blocks")
    assert 0 < sum(compared) < 0.05 * len(points) ** 2


@pytest.mark.parametrize("kind", ["clusters", "one tight clump", "a pile", "far rows"])
def test_blocks_of_near_rows_are_even_and_keep_copies_together(kind):
    random = np.random.default_rng(0)
    labels = random.integers(8, size=16_000)
    points = 20 * random.normal(size=(8, 10))[labels] + random.normal(size=(16_000, 10))
    points[-1000:], labels[-1000:] = points[:1000], labels[:1000]
    if kind == "one tight clump":
        points[1000:9000] *= 1e-9
    points[1000:9000] = points[1000] if kind == "a pile" else points[1000:9000]
    points[5000:5010] *= 1e30 if kind == "far rows" else 1
    (rows,) = read([points], None, 1, partitions=8)
    buckets = into_buckets(rows, 2**24, Footprint(100, 512), dealing.near_rows)
    parts, homes = [buckets.load(number).rows for number in range(8)], np.full(16_000, -1)
    for number, own in enumerate(parts):
        homes[own] = number
    assert max(map(len, parts)) < 1.15 * np.mean(list(map(len, parts)))
    assert_array_equal(homes[-1000:], homes[:1000])
    if kind == "clusters":  # a hash would give an eighth
        assert np.mean([np.bincount(labels[own]).max() / len(own) for own in parts]) > 0.5


def test_many_groups_of_copies_leave_the_locations_even():
    random = np.random.default_rng(0)
    repeated = (50 + random.normal(size=(400, 10))).repeat(30, axis=0)
    points = random.permutation(np.concatenate([random.normal(size=(4000, 10)), repeated]))
    (rows,) = read([points], None, 1, partitions=4)
    buckets = into_buckets(rows, 2**24, Footprint(100, 512), dealing.near_rows)
    sizes = [len(np.unique(buckets.load(number).points, axis=0)) for number in range(4)]
    assert max(sizes) < 1.15 * np.mean(sizes)


@pytest.mark.slow
def test_rounds_resume_on_more_ranks_than_blocks(tmp_path):
    on_ranks(3, "rounds_resume_on_more_ranks", tmp_path)
