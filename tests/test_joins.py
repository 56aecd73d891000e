"""Groups, matches and duplicates are those of their definitions."""

import logging
from pathlib import Path
from tempfile import gettempdir

import h5py
import join_cases
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from opening import command, printed, read_csv
from running import on_ranks, read, write_store_of

from dtolf_mpi import InputError, closest_pairs, connected_groups, deduplicate, match
from dtolf_mpi.pairs import capacity, dedup
from dtolf_mpi.pairs.joining import RadiusSettings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.search.collector import PairCollector
from dtolf_mpi.spill.budget import Budget

INPUTS = Path(__file__).with_name("small_inputs")
slow = pytest.mark.slow


@pytest.mark.parametrize("seed", range(14))
def test_joins_equal_their_definitions(seed):
    join_cases.check(seed)


@pytest.mark.parametrize("seed", [0, 3])
def test_frames_keep_their_labels_ids_and_keys(seed):
    join_cases.check_frames(seed)


@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=slow) for n in (1, 3, 5))])
def test_ranks_give_the_definitions_and_the_same_files(ranks, tmp_path):
    on_ranks(ranks, "check_joins", 100 * ranks, 100 * ranks + (1 if ranks == 5 else 3), tmp_path)


@slow
def test_a_resumed_run_gives_the_same_result(tmp_path):
    on_ranks(2, "resume_joins", 60, 65, tmp_path)


@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", pytest.param("chebyshev", marks=slow)]
)
def test_a_periodic_box_wraps(metric):
    points = np.random.default_rng(0).integers(40, size=(300, 2))
    steps = np.abs(points[:, None] - points)
    power = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[metric]
    distances = np.linalg.norm(np.minimum(steps, 40 - steps), power, axis=2)
    pairs = [(a, b, distances[a, b]) for a, b in np.argwhere(np.triu(distances <= 2, 1))]
    found = connected_groups(points, 2, metric=metric, periodic=40)
    assert join_cases.lines([found.columns().values()]) == join_cases.groups(pairs, [300])
    found = deduplicate(points, 2, metric=metric, periodic=40)
    assert join_cases.lines([found.columns().values()]) == join_cases.removed(pairs)


@pytest.mark.parametrize("centre", [(0, 10), (123, 90), (300, -90)])
def test_matches_equal_astropys_across_the_seam_and_at_the_poles(centre):
    from astropy import units
    from astropy.coordinates import SkyCoord

    random = np.random.default_rng(0)
    bearings, offsets = random.uniform(0, 360, (2, 2500)), 60 * np.sqrt(random.random((2, 2500)))
    middle = SkyCoord(*centre, unit="deg")
    skies = middle.directional_offset_by(bearings * units.deg, offsets * units.arcsec)
    a, b = (pd.DataFrame({"ra": sky.ra.deg, "dec": sky.dec.deg}) for sky in skies)
    rows, angles, _ = skies[0].match_to_catalog_sky(skies[1])
    found, is_near = match(a, b, "1arcsec", threads=2), angles.arcsec <= 1
    assert 500 < is_near.sum() < 2000
    assert_array_equal(found.row_b, np.where(is_near, rows, -1))
    assert_allclose(found.distance, np.where(is_near, angles.arcsec, np.nan), atol=1e-8)


def test_deep_trees_with_dense_clusters_equal_the_definitions(monkeypatch):
    monkeypatch.setattr(dedup, "_TREE_ROWS", (200, 200))
    random = np.random.default_rng(0)
    points = random.integers(300, size=(1500, 2))
    points[::2] = points[1:41:2].repeat(38, 0)[:750] + random.integers(14, size=(750, 2))
    halves = np.split(random.permutation(points), 2)
    for inputs in ([points], halves):
        pairs, others = join_cases.close_pairs(inputs, within=8), {"threads": 2}
        others["against"] = inputs[1] if inputs[1:] else None
        found = connected_groups(inputs[0], 8, **others)
        expected = join_cases.groups(pairs, list(map(len, inputs)))
        assert_array_equal([found.group, found.size], np.array(expected).T[::2])
        found = deduplicate(inputs[0], 8, **others).columns().values()
        assert join_cases.lines([found]) == join_cases.removed(pairs, len(inputs) == 2)
    found = match(*halves, 8)
    assert_array_equal(found.row_b[found.matched], [b for _, b, _ in join_cases.matches(pairs)])


def test_a_gazetteer_keeps_and_counts_its_unmatched_rows(tmp_path, caplog):
    words = INPUTS / "left.csv", "--against", INPUTS / "right.csv", "--within", "1km"
    with caplog.at_level(logging.INFO, "dtolf_mpi"):
        command("match", *words, "-o", tmp_path / "best.csv")
    assert "matched 2 of 3 rows; 1 without a match" in caplog.text
    best = read_csv(tmp_path / "best.csv")
    assert (best["name_a"], best["name_b"]) == (["a", "b", "c"], ["R1", "R1", ""])
    assert (best["row_b"], best["distance"][2]) == (["0", "0", ""], "")
    command("match", *words, "--one-to-one", "-o", tmp_path / "once.h5")
    with h5py.File(tmp_path / "once.h5") as file:
        assert file["row_b"][:].tolist() == [0, 1, -1]
        assert file.attrs["one_to_one"]
        assert_allclose(file["distance"], [0.0111195, 0.0333585, np.nan], rtol=1e-5)


def test_a_chain_keeps_every_other_row(tmp_path):
    options = "--metric", "cosine", "--within", 0.1, "--removed", tmp_path / "removed.csv"
    command("dedup", INPUTS / "chain.npy", *options, "-o", tmp_path / "kept.npy")
    chain = np.load(INPUTS / "chain.npy")
    assert_array_equal(np.load(tmp_path / "kept.npy"), chain[[0, 2, 4]])
    assert read_csv(tmp_path / "removed.csv")["kept_row"][:2] == ["0", "2"]
    found = deduplicate(chain, 0.1, metric="cosine", kept=tmp_path / "again.npy")
    assert_array_equal(np.load(tmp_path / "again.npy"), chain[found.kept])


def test_against_names_the_first_row_and_not_the_nearest():
    assert deduplicate([0.0], 1, against=[9.0, 1.0, 0.0]).kept_row.tolist() == [1]


@pytest.mark.parametrize(
    ("spread", "columns", "metric"),
    [(0, 2, "euclidean"), (0, 1, "bits"), (9, 3, "euclidean"), (9, 12, "manhattan")],
)
def test_copies_and_near_copies_are_never_paired(spread, columns, metric):
    """Their pairs would take hours."""
    rows, options = 100_000, {"within": 200, "metric": metric, "threads": 2}
    points = np.random.default_rng(0).random((rows, columns)) * spread
    points = points if spread else points.astype(np.uint8)
    assert_array_equal(deduplicate(points, **options).kept_row, np.zeros(rows - 1))
    leaked = deduplicate(points, against=points, **options)
    assert_array_equal(leaked.kept_row, np.zeros(rows))
    if columns < 12:
        assert_array_equal(connected_groups(points, **options).size, np.full(rows, rows))
        assert_array_equal(match(points, points, **options).distance, np.zeros(rows))
    if not spread:
        assert_array_equal(match(points, points, one_to_one=True, **options).row_b, range(rows))


def test_a_long_chain_takes_an_exchange_for_each_chunk(monkeypatch):
    exchanges, send = [], dedup._Sweep._send_kept
    monkeypatch.setattr(dedup._Sweep, "_send_kept", lambda sweep: exchanges.append(send(sweep)))
    found = dedup.find_removed(read([np.arange(200_000.0)], None, 1), RadiusSettings(within=1))
    assert_array_equal(np.concatenate([rows for rows, _, _ in found]), range(1, 200_000, 2))
    assert 1 < len(exchanges) < 10


def test_groups_alone_keep_and_print_no_pair(tmp_path, monkeypatch):
    monkeypatch.setattr(PairCollector, "keep", None)
    words = INPUTS / "right.csv", "--within", "1km", "--id", "name", "--carry", "lat"
    assert printed("pairs", *words, "--groups", tmp_path / "groups.csv") == ""
    written = (tmp_path / "groups.csv").read_text()
    assert written == "group,row,size,name,lat\n0,0,2,R1,10.0\n0,1,2,R2,10.0005\n"


def test_carried_columns_suit_the_file_of_groups(tmp_path):
    pd.DataFrame({"x": [0.0, 0.5], "raw": b"\xff"}).to_parquet(table := tmp_path / "in.parquet")
    words = "pairs", table, "--within", 1, "--carry", "raw", "--groups"
    command(*words, tmp_path / "groups.parquet")
    assert pd.read_parquet(tmp_path / "groups.parquet")["raw"].tolist() == [b"\xff"] * 2
    with pytest.raises(InputError, match=r"only a \.parquet output can carry 'raw'"):
        command(*words, tmp_path / "groups.csv", "-o", tmp_path / "pairs.parquet")


def test_carrying_without_a_list_of_removed_rows_is_refused(tmp_path):
    words = INPUTS / "left.csv", "--within", 1, "--carry", "name"
    with pytest.raises(InputError, match="--carry adds columns to --removed"):
        command("dedup", *words, "-o", tmp_path / "kept.csv")


def test_carrying_that_leaves_no_memory_is_refused(monkeypatch):
    points, sizes = np.array([[0.0], [1.0]]), iter([0, 0])
    monkeypatch.setattr("dtolf_mpi.io.libraries.growth_bytes", lambda: next(sizes, 2**50))
    with pytest.raises(InputError, match=r"carrying the columns .* see --memory"):
        match(points, points, 1)


@pytest.mark.parametrize("top", [None, 10**6])
def test_many_threads_do_not_make_pairs_by_key_outgrow_the_budget(top, monkeypatch):
    budget = Budget(2**30, 2**30, Path(gettempdir()))
    monkeypatch.setattr(Job, "use", lambda job, _: vars(job).update(budget=budget, threads=8))
    frame = pd.DataFrame({"x": np.arange(3000.0), "kind": np.arange(3000) // 2})
    found = closest_pairs(frame, top, within=1, by="kind", columns=["x"])
    assert_array_equal(found.row_a, range(0, 3000, 2))


def test_a_store_with_a_pile_gives_what_its_rows_do(tmp_path, monkeypatch):
    monkeypatch.setattr("dtolf_mpi.partition.to_store._LEAST_PILE", 8)
    monkeypatch.setattr(dedup, "_TREE_ROWS", (500, 500))
    points = np.random.default_rng(0).random((6000, 2))
    points[::2] = 0.5
    store = write_store_of(points, tmp_path / "store.h5")
    for job in (connected_groups, deduplicate):
        for others in ({}, {"against": points[:99]}):
            found, expected = (job(each, 0.01, **others).to_pandas() for each in (store, points))
            pd.testing.assert_frame_equal(found, expected)
    assert_array_equal(match(points, store, 0).row_b, np.where(points[:, 0] == 0.5, 0, range(6000)))


def test_nothing_close_gives_empty_results():
    assert len(connected_groups([0, 5], 1)) == len(deduplicate([0, 5], 1)) == 0
    assert not len(closest_pairs([0, 5], within=1, against=[9]).groups()["size"])
    for one_to_one in (False, True):
        assert match([0, 5], [9], 1, one_to_one=one_to_one).row_b.tolist() == [-1, -1]


def test_a_missing_or_hopeless_radius_is_refused(monkeypatch):
    with pytest.raises(InputError, match="within must be a radius"):
        deduplicate([0, 1], None)
    usage = capacity.shutil.disk_usage(".")._replace(free=24_000_000)
    monkeypatch.setattr(capacity.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"pairs are within the radius, so give a smaller one\."):
        match(np.arange(9000), np.arange(9000), 500, one_to_one=True)
