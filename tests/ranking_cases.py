"""Every ranking, with and without groups and a reference, against a loop over the oracle."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import global_cases
import numpy as np
import option_cases
import oracle_options
import pyarrow as pa
from numpy.testing import assert_allclose, assert_array_equal
from running import own_part

from dtolf_mpi import outlier_scores, top_outliers
from dtolf_mpi.search import grouping

RANKINGS = "lof", "k-distance", "mean-distance", "global-distance"
GROUP_SHARES = np.array([40, 20, 10, 6, 3, 3, 2, 1, 1, 0.5, 0.5])


def expected(new, old, rank_by, each_k, duplicates, options, is_group):
    """The scores of `new` among `old`, and each row's first copy."""
    first = np.arange(len(new))
    if not len(old):
        return np.full(len(new), np.nan), first
    placing = options or {"metric": "manhattan"}
    first = (oracle_options.table(new, new, old, **placing)[0] == 0).argmax(axis=1)
    among_old = oracle_options.table(old, old, old, **placing)[0]
    locations = len(set((among_old == 0).argmax(axis=1)))
    if is_group and locations < 3:
        return np.full(len(new), np.nan), first
    if rank_by == "global-distance":
        return global_cases.expected_scores(new, old), first
    each_k = [min(k, (locations - 1) // 2) for k in each_k] if is_group else each_k
    if rank_by == "lof":
        truths = (oracle_options.Truth(old, k, duplicates, **options) for k in each_k)
        return np.max([t.lof if new is old else t.of_new(new) for t in truths], axis=0), first
    distances, k = oracle_options.table(new, old, old, **options)[1], each_k[-1]
    if rank_by == "k-distance" and duplicates == "distinct":
        distances = distances[:, np.unique((among_old == 0).argmax(axis=1))]
    nearest = np.sort(distances)[:, int(new is old) :][:, :k]
    return nearest[:, -1] if rank_by == "k-distance" else nearest.mean(axis=1), first


def as_table(points, keys, comm):
    columns = {f"c{n}": column for n, column in enumerate(own_part(points, comm).T)}
    if keys is not None:
        own = own_part(keys, comm)
        columns |= {"kind": pa.array([f"k{n // 2}" for n in own], pa.string()), "side": own % 2}
    return pa.table(columns)


def check(seed, comm=None):
    random = np.random.default_rng([seed, 13])
    old, new, options = option_cases.make(int(random.integers(1000)))
    rank_by, has_keys, has_reference = RANKINGS[seed % 4], seed // 4 % 3 > 0, random.random() < 0.4
    each_k, duplicates = [[3], [1, 4, 9], [6]][random.integers(3)], "distinct"
    given = {"rank_by": rank_by, "threads": int(random.integers(1, 3)), "comm": comm}
    if rank_by == "global-distance":
        options = {}
    else:
        duplicates = str(random.choice(["distinct", "count"]))
        engine = "blocks" if "periodic" not in options and random.random() < 0.3 else "boxes"
        given |= {"k": each_k, "duplicates": duplicates, "engine": engine, **options}
    shares = GROUP_SHARES / GROUP_SHARES.sum()
    old_keys, keys = (random.choice(len(shares), len(x), p=shares) * has_keys for x in (old, new))
    new, keys = (new, keys) if has_reference else (old, old_keys)
    table = as_table(new, keys if has_keys else None, comm)
    given["columns"] = [f"c{n}" for n in range(new.shape[1])]  # few whole values look like labels
    given["by"] = ["kind", "side"] if has_keys else None
    if has_reference:
        given["reference"] = as_table(old, old_keys if has_keys else None, comm)

    truth, first = np.empty(len(new)), np.empty(len(new), int)
    for key in set(keys):
        own, targets = np.flatnonzero(keys == key), old[old_keys == key]
        rows = new[own] if has_reference else targets
        truth[own], firsts = expected(rows, targets, rank_by, each_k, duplicates, options, has_keys)
        first[own] = own[firsts]

    # With so few rows, some groups are then large, and the others fill several buckets.
    with patch.object(grouping, "_LEAST_LARGE_ROWS", int(random.choice([30, 4096]))):
        scores = outlier_scores(table, **given)
        scores = np.concatenate(comm.allgather(scores)) if comm else scores
        assert_allclose(scores, truth, rtol=1e-8 if "scale" in options else 1e-11)
        listable = np.flatnonzero(~np.isnan(scores))
        listable = listable[(first[listable] == listable) | (duplicates == "count")]
        order = listable[np.lexsort((listable, -scores[listable]))]
        limit = float(np.sort(scores[np.isfinite(scores)])[-20:][0])
        cut = [{"top": 9}, {"above": limit}, {"above": limit, "top": 5}][random.integers(3)]
        rows = order[scores[order] > cut.get("above", -1)][: cut.get("top")]
        found, kept = list_and_keep(table, given | cut, explain=bool(random.integers(2)))
    assert_array_equal(found.row, rows)
    assert_array_equal(found.score, scores[rows])
    assert_array_equal(found.copies, np.bincount(first)[first[rows]])
    assert_array_equal(found.coordinates, new[rows])
    assert_array_equal(kept, new[~np.isin(first, first[rows]), 0])
    if found.explanation:
        for row, text in zip(rows, found.explanation["neighbours"], strict=True):
            assert set(old_keys[list(map(int, text.split()))]) <= {keys[row]}
    if found.explanation and rank_by != "global-distance":
        lof = outlier_scores(table, **given | {"rank_by": "lof"})
        assert_array_equal(found.lof, (np.concatenate(comm.allgather(lof)) if comm else lof)[rows])
    else:
        assert (found.lof is None) == (rank_by != "lof")
    return scores


def list_and_keep(table, given, explain):
    import pyarrow.parquet

    comm = given["comm"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(comm.bcast(folder) if comm else folder, "kept.parquet")
        found = top_outliers(table, kept=path, explain=explain, **given)
        kept = pyarrow.parquet.read_table(path)["c0"].to_numpy()
        if comm:
            comm.barrier()
    return found, kept
