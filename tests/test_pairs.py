"""Closest pairs are those of brute force, order and ties included."""

import numpy as np
import oracle
import pytest
from cases import PairCase, make_pair_case, near_copies, twins
from numpy.testing import assert_array_equal
from running import collect_pairs, read, solve_pairs
from scipy.sparse import coo_array, csgraph

from dtolf_mpi import InputError, closest_pairs
from dtolf_mpi.pairs.signatures import bands
from dtolf_mpi.pairs.top_pairs import PairSettings
from dtolf_mpi.search import collector
from dtolf_mpi.search.blocks import block, dealing

ENGINES = ["boxes", "blocks"]


def check_pairs(case, *answers):
    for name, expected in oracle.pairs(case.inputs, **case.options).items():
        for pairs in answers:
            assert_array_equal(getattr(pairs, name), expected, f"{case.name} {name}")


@pytest.mark.parametrize("seed", range(168))
def test_both_engines_equal_brute_force(seed, monkeypatch, either_filter):
    if seed % 2:  # so that small inputs are divided, tiled and spilled too
        monkeypatch.setattr(bands, "COMPARISONS_PER_SORT", 8)
        monkeypatch.setattr(collector, "RUN_PAIRS", 300)
        monkeypatch.setattr(block, "TILE", 32)
        monkeypatch.setattr(dealing, "LEAST_ROWS", 2)
    case = make_pair_case(seed)
    check_pairs(case, *(solve_pairs(case, engine, threads=1 + seed % 3) for engine in ENGINES))


@pytest.mark.parametrize("seed", range(10))
def test_float32_pairs_at_exactly_the_radius_equal_brute_force(seed):
    points = twins(np.random.default_rng(seed), 60, 9)
    case = PairCase("radius", [points], {"within": oracle.pairs([points], 99)["distance"][-1]}, 2)
    check_pairs(case, solve_pairs(case, "blocks"))


@pytest.mark.parametrize("engine", ENGINES)
def test_pairs_across_faces_and_corners(engine):
    """Every cut falls between the points of the tight squares, which are the closest pairs."""
    square = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * 1e-3
    centres = np.array([[x, y] for x in range(5) for y in range(5)])
    case = PairCase("corners", [(centres[:, None] + square).reshape(-1, 2)], {"top": 150}, 16)
    check_pairs(case, solve_pairs(case, engine))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("metric", ["euclidean", "bits", "lsh"])
def test_a_million_identical_rows(metric, engine):
    pairs = closest_pairs(np.ones((10**6, 2), np.uint8), 5000, metric=metric, engine=engine)
    assert_array_equal(pairs.row_a, np.zeros(5000))
    assert_array_equal(pairs.row_b, np.arange(1, 5001))


@pytest.mark.parametrize("unpacked", [False, True])
def test_bands_spare_most_comparisons(unpacked, monkeypatch):
    compared, compare = [], bands.BandJoin._compare

    def counting(join, path, items, runs):
        start, middle, stop = runs.T
        partners = np.where(middle == stop, (stop - start) / 2, stop - middle)
        compared.append((partners * (middle - start)).sum())
        compare(join, path, items, runs)

    monkeypatch.setattr(bands.BandJoin, "_compare", counting)
    hashes = np.random.default_rng(0).integers(2**64, size=100_000, dtype=np.uint64)
    hashes[-10:] = hashes[:10] ^ np.uint64(0b1001000010001)
    if unpacked:  # seven of every eight positions never differ
        hashes = np.unpackbits(hashes[:, None].view(np.uint8), axis=1).astype(bool)
    for engine in ENGINES:
        pairs = closest_pairs(hashes, 10, metric="bits", engine=engine)
        assert_array_equal([pairs.row_a, pairs.row_b - 99_990], [range(10)] * 2)
    assert sum(compared) < 0.02 * 100_000**2 / 2


@pytest.mark.parametrize("metric", ["hamming", "bits"])
def test_integers_beyond_float64_are_told_apart(metric):
    pairs = closest_pairs(np.array([2**63, 2**63 + 1, 2**63], np.uint64), metric=metric)
    assert_array_equal(pairs.distance, [0, 1, 1])


def test_the_byte_order_of_hashes_does_not_matter():
    hashes = near_copies(np.random.default_rng(1), 99, 0).astype("<u4")
    pairs = closest_pairs(hashes, 9, against=hashes.astype(">u4"), metric="bits")
    assert_array_equal(pairs.distance, np.zeros(9))


def test_fewer_pairs_than_asked_for_is_no_error():
    assert [len(closest_pairs(points, 10**20)) for points in ([5], [5, 6, 9])] == [0, 3]
    assert len(closest_pairs([5, 5], distinct=True).groups()["row"]) == 0


def test_groups_are_the_connected_components(points):
    pairs = closest_pairs(points, 2000)
    graph = coo_array((np.ones(2000), (pairs.row_a, pairs.row_b)), (600, 600))
    component, groups = csgraph.connected_components(graph, directed=False)[1], pairs.groups()
    assert set(groups["row"]) == {*pairs.row_a, *pairs.row_b}
    assert_array_equal(groups["group"], np.unique(component, True)[1][component[groups["row"]]])


@pytest.mark.parametrize(("rank", "engine"), [(1, "boxes"), (40, "blocks")])
def test_the_sample_chooses_the_engine(rank, engine):
    random = np.random.default_rng(0)
    shares = read([random.normal(size=(20_000, rank)) @ random.normal(size=(rank, 40))], None, 2)
    collect_pairs(shares, PairSettings())
    assert shares[0].job.monitor.facts["engine"] == engine


def test_inputs_far_apart_exchange_few_points():
    a, b = np.random.default_rng(0).random((2, 3000, 3))
    shares = read([a, b + 3], None, 1, partitions=16)
    pairs = collect_pairs(shares, PairSettings(10))
    check_pairs(PairCase("apart", [a, b + 3], {"top": 10}, 16), pairs)
    assert shares[0].job.monitor.counts["sent"] < 300


def test_lists_of_hashes_keep_their_bits_and_mixed_signs_are_refused():
    assert_array_equal(closest_pairs([2**63 + 1, 2**63, 7], metric="bits").distance, [1, 3, 4])
    with pytest.raises(InputError, match="uint64 with signed"):
        closest_pairs([2**60], against=np.array([2**60 + 1], np.uint64), metric="hamming")
