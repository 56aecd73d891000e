"""Neighbours are those of brute force, ties and order included, through every interface."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import h5py
import neighbour_cases
import numpy as np
import oracle_options
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from running import on_ranks, read, run

from dtolf_mpi import Index, InputError, nearest_neighbours
from dtolf_mpi.search.neighbours import NeighbourSettings, find_neighbours

LATTICE = np.random.default_rng(0).integers(12, size=(400, 2)) * 1.0


def brute_force(new, old, k, within=None, metric="euclidean", **options):
    keys, distances = oracle_options.table(new, old, old, metric=metric, **options)
    return neighbour_cases.first_rows(keys, distances, k, within, skips_own=new is old)


def assert_equals(found, expected):
    assert_array_equal(found.neighbour, expected[0])
    assert_allclose(found.distance, expected[1], rtol=1e-12)


@pytest.mark.parametrize("seed", range(108))
def test_neighbours_equal_brute_force(seed, either_filter):
    neighbour_cases.check(seed)


@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5))])
def test_neighbours_equal_brute_force_on_ranks(ranks):
    assert on_ranks(ranks, "check_neighbours", 100 * ranks, 100 * ranks + 24).returncode == 0


@pytest.mark.parametrize("engine", ["boxes", "blocks"])
@pytest.mark.parametrize("is_graph", [True, False])
def test_piles_and_far_rows_list_their_first_rows(engine, is_graph):
    points = np.random.default_rng(1).random((6000, 2))
    points[np.arange(6000) % 3 > 0], points[[7, 3000], 0] = 0.5, 1e30
    new, some = points if is_graph else points[::-1].copy(), [0, 1, 2, 4, 5, 7, 8, 2999, 3000, 5999]
    found = nearest_neighbours(new, 3, against=None if is_graph else points, engine=engine)
    keys, distances = oracle_options.table(new[some], points, points, metric="euclidean")
    keys[range(len(some)), some] += np.inf if is_graph else 0
    expected = neighbour_cases.first_rows(keys, distances, 3)
    assert_array_equal([found.neighbour[some], found.distance[some]], expected)


def test_queries_beside_the_targets_visit_few_partitions():
    old, new = np.random.default_rng(2).random((2, 3000, 2))
    new[:, 0] += 3
    datasets = read([new, old], None, 1, partitions=64)
    found = [table[0] for _, table in find_neighbours(datasets, NeighbourSettings(3))]
    assert_array_equal(np.concatenate(found), brute_force(new, old, 3)[0])
    assert datasets[0].job.monitor.counts["sent"] < 6 * len(new)


def test_copies_that_make_buckets_uneven_are_not_refused():
    points = np.random.default_rng(3).normal(size=(300, 12)).repeat(100, axis=0)
    datasets = read([points], None, 1)
    datasets[0].job.budget.work = 45 << 20
    found = [t[1] for _, t in find_neighbours(datasets, NeighbourSettings(99, engine="blocks"))]
    assert_array_equal(np.concatenate(found), np.zeros((len(points), 99)))


@pytest.mark.parametrize("options", [{}, {"metric": "lsh"}])
def test_no_query_changes_the_metric_of_an_index(options):
    index = Index(LATTICE, memory="4G", **options)
    new = pd.DataFrame(np.random.default_rng(4).random((400, 2)) * 12, columns=["lat", "lon"])
    assert_array_equal(index.query(new).distance[:1], index.query(new.to_numpy()[:1]).distance)


def test_too_few_rows_are_padded_and_a_huge_result_is_refused():
    assert_equals(nearest_neighbours(LATTICE[:3], 5), brute_force(*[LATTICE[:3]] * 2, 5))
    assert nearest_neighbours([[1.0, 2.0]], 2).neighbour.tolist() == [[-1, -1]]
    for call in (nearest_neighbours, Index(LATTICE).query):
        with pytest.raises(InputError, match="so many neighbours needs"):
            call(LATTICE, 10**9)


@pytest.fixture
def places(tmp_path):
    frame = pd.DataFrame(LATTICE[:60], columns=["lat", "lon"])
    frame = frame.assign(name=[f"n{row}" for row in frame.index])
    frame.loc[[0, 31], "lat"] = np.nan
    frame.to_csv(tmp_path / "places.csv", index=False)
    kept = frame.dropna()
    values, options = kept[["lat", "lon"]].to_numpy(), {"metric": "haversine", "order": "lat,lon"}
    neighbour, distance = brute_force(values, values, 3, 120_000, **options)
    lines, places = np.nonzero(neighbour >= 0)
    rows, others = kept.index[lines], kept.index[neighbour[lines, places]]
    table = {"row": rows, "neighbour": others, "distance": distance[lines, places] / 1000}
    table |= {"name": frame["name"][rows].array, "neighbour_name": frame["name"][others].array}
    return frame, pd.DataFrame(table)


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_command_keeps_numbers_ids_and_units(places, ranks, tmp_path):
    line = "dtolf neighbours places.csv -k 3 --within 120km --missing drop --id name -o"
    for name in ("out.csv", "out.parquet", "out.h5")[:: 2 if ranks else 1]:
        run(*line.split(), name, ranks=ranks, cwd=tmp_path)
    _, expected = places
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected)
    if not ranks:
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)
    with h5py.File(tmp_path / "out.h5") as file:
        neighbour, distance = file["neighbour"][:], file["distance"][:]
        names = file["neighbour_name"][:][neighbour >= 0].astype(str)
        assert (neighbour.shape, file.attrs["k"], file.attrs["unit"]) == ((60, 3), 3, "km")
    assert_array_equal(neighbour[neighbour >= 0], expected["neighbour"])
    assert_array_equal(np.isinf(distance), neighbour < 0)
    assert names.tolist() == expected["neighbour_name"].tolist()


def test_a_frame_keeps_its_labels_and_gives_a_sparse_graph(places):
    frame, expected = places
    frame = frame.set_axis(frame.index * 10)
    found = nearest_neighbours(frame, 3, within="120km", missing="drop", id="name")
    table = found.to_pandas()
    assert table.index.tolist() == (expected["row"] * 10).tolist()
    assert table.pop("neighbour_index").tolist() == (expected["neighbour"] * 10).tolist()
    pd.testing.assert_frame_equal(table.reset_index(drop=True), expected, check_dtype=False)
    graph = found.to_scipy()
    assert (graph.shape, graph.nnz) == ((60, 60), len(expected))  # copies are stored zeros
    assert_array_equal(graph.indices, expected["neighbour"])


@pytest.mark.parametrize("count", [1, 40, 1500])
@pytest.mark.parametrize(
    ("columns", "dtype", "options"),
    [
        (2, "f8", {}),
        (2, "f8", {"metric": "manhattan", "periodic": (5.0, 7.0)}),
        (2, "f8", {"metric": "haversine", "order": "lon,lat"}),
        (3, "f4", {"scale": "minmax"}),
        (3, "f4", {"scale": "minmax", "memory": "4G"}),
        (9, "f4", {"engine": "blocks"}),
        (41, "u1", {"engine": "blocks"}),
        (41, "f8", {"engine": "blocks", "metric": "cosine"}),
    ],
)
def test_an_index_equals_brute_force(count, columns, dtype, options):
    random = np.random.default_rng(count)
    old = random.integers(1, 6, size=(700, columns)).astype(dtype)
    new = random.integers(1, 6, size=(count, columns)) + 0.5 * (count == 40)
    new = new if count == 40 else new.astype(dtype)
    index = pickle.loads(pickle.dumps(Index(old, **options)))
    shown = {name: value for name, value in options.items() if name not in ("engine", "memory")}
    assert_equals(index.query(new, 7), brute_force(new, old, 7, **shown))


def test_threads_share_an_index_that_the_caller_cannot_change():
    old = LATTICE.copy()
    index, old[:] = Index(old), 0
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda k: index.query(LATTICE + 0.25, k, within=2), range(1, 9)))
    for k, found in enumerate(answers, 1):
        assert_equals(found, brute_force(LATTICE + 0.25, LATTICE, k, within=2))


@pytest.mark.parametrize("options", [{}, {"memory": "4G"}])
def test_an_index_reads_new_rows_as_the_function_does(places, options, tmp_path):
    frame, _ = places
    new = frame[["lon", "lat"]].set_axis(["longitude", "latitude"], axis=1)[::-1]
    path, asked = tmp_path / "places.csv", {"k": 2, "within": "120km"}
    index = pickle.loads(pickle.dumps(Index(path, id="name", missing="drop", **options)))
    expected = nearest_neighbours(new, against=path, against_id="name", missing="drop", **asked)
    pd.testing.assert_frame_equal(index.query(new, **asked).to_pandas(), expected.to_pandas())
    assert len(expected.to_pandas()) > 60


def test_an_index_of_hashes_counts_bits():
    assert Index(np.array([0, 7, 1]), metric="bits").query([3], 3).distance.tolist() == [[1, 1, 2]]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (np.array([[0, np.nan]]), "NaN"),
        (np.array([[np.inf, 0]]), "infinite"),
        (np.array([[0, 1e200]]), "too large"),
        (np.zeros((2, 3)), "2 columns"),
        (np.zeros((0, 2)), "no rows"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"periodic": (20, np.inf)}])
def test_an_index_refuses_bad_rows(new, message, options):
    with pytest.raises(InputError, match=message):
        Index(LATTICE, **options).query(new)
