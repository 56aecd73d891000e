"""Seeded cases for every metric and option, solved on any ranks and checked against the oracle."""

from dataclasses import replace
from functools import partial

import numpy as np
import oracle_options
from numpy.testing import assert_allclose, assert_array_equal
from running import collect_pairs, collect_scores, find_outliers, metric_of, read

from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.pairs.top_pairs import PairSettings

KINDS = ["manhattan", "chebyshev", "haversine", "periodic", "scaled", "snapped"]


def on_earth(random, rows, is_lattice):
    """Crowds at both poles and on the date line, with longitudes of several turns."""
    centres = np.array([[90, 0], [-89.9, 50], [10, 180], [10, -179.9], [-10, 0], [45, 700]])
    spread = random.choice([1e-6, 0.1, 3, 60], (6, 1))
    which = random.integers(6, size=rows)
    points = centres[which] + random.normal(size=(rows, 2)) * spread[which]
    points[:, 0] = np.clip(points[:, 0], -90, 90)
    return (
        np.round(points / 5) * 5 + [0, 5] * random.integers(9, size=(rows, 1))
        if is_lattice
        else points
    )


def make(seed):
    """Old rows, new rows, and options."""
    random, kind = np.random.default_rng([seed, 5]), KINDS[seed % len(KINDS)]
    rows, columns, is_lattice = random.choice([90, 300, 700]), random.integers(1, 4), seed // 6 % 2
    points = random.normal(size=(rows, columns)) * random.choice([0.3, 1, 9], (rows, 1))
    options = {"metric": kind}
    if kind == "haversine":
        points, options["order"] = on_earth(random, rows, is_lattice), "lat,lon"
        if seed % 5 < 2:
            points, options["order"] = points[:, ::-1], "lon,lat"
    elif kind == "periodic":
        periods = random.choice([7.0, 25.0, np.inf], columns)
        periods[0] = 16.0
        metric = ["euclidean", "euclidean", "manhattan", "chebyshev"][seed // 12 % 4]
        options = {"metric": metric, "periodic": tuple(periods.tolist())}
    elif kind == "scaled":
        points, is_lattice = points * [1e3, 1, 1e-4][:columns] + 5, False  # scaling breaks ties
        options = {"metric": "euclidean", "scale": ["standard", "robust", "minmax"][seed // 6 % 3]}
    elif kind == "snapped":
        options = {"metric": "euclidean", "resolution": 0.3}
    if is_lattice and kind != "haversine":
        points = np.round(points * 2) / 2
    points[random.random(rows) < 0.2] = points[0]
    return points[: rows * 2 // 3], points[rows * 2 // 3 :], options


def check(seed, comm=None):
    old, new, options = make(seed)
    random, threads = np.random.default_rng(seed), 1 + seed // 3 % 2
    each_k = [[3], [1, 4, 9], [2, 7]][random.integers(3)]
    duplicates, rank_by = random.choice(["distinct", "count"]), random.choice(["lof", "k-distance"])
    can_use_blocks = "periodic" not in options
    how = {"engine": "blocks" if can_use_blocks and seed % 7 < 2 else "boxes"}
    load = partial(read, comm=comm, threads=threads, partitions=int(random.choice([1, 3, 6])))
    settings = Settings(
        each_k, duplicates, rank_by=rank_by, metric=metric_of(old.shape[1], **options), **how
    )
    truths = [oracle_options.Truth(old, k, duplicates, **options) for k in each_k]
    tolerance = 1e-8 if "scale" in options else 1e-11

    def everywhere(scores):
        return np.concatenate(comm.allgather(scores)) if comm else scores

    by_lof = replace(settings, rank_by="lof")
    scores = everywhere(collect_scores(*load([old]), by_lof))
    assert_allclose(scores, np.max([truth.lof for truth in truths], axis=0), rtol=tolerance)
    shares = load([new, old])
    of_new = everywhere(collect_scores(shares[0], by_lof, shares[1]))
    assert_allclose(of_new, np.max([truth.of_new(new) for truth in truths], axis=0), rtol=tolerance)

    found, truth = find_outliers(*load([old]), settings, 7, explain=True), truths[-1]
    listed = np.flatnonzero(truth.is_first | (duplicates == "count"))
    keys = scores if rank_by == "lof" else truth.k_distance
    if rank_by == "lof" or "scale" not in options:
        assert_array_equal(found.row, listed[np.lexsort((listed, -keys[listed]))][:7])
    assert_allclose(found.k_distance, truth.k_distance[found.row], rtol=tolerance)
    assert_array_equal(found.coordinates, old[found.row])
    for k, own in zip(each_k, truths, strict=True):
        assert_allclose(found.lof_by_k[k], own.lof[found.row], rtol=tolerance)
    check_explanation(found, truth, tolerance)
    return scores, of_new, check_pairs([old, new][: 1 + seed // 2 % 2], how, options, load)


def check_explanation(found, truth, tolerance):
    near, explanation = truth.near[found.row], found.explanation
    assert_allclose(explanation["density"], truth.density[found.row], rtol=tolerance)
    theirs = np.broadcast_to(truth.density, near.shape).mean(axis=1, where=near)
    assert_allclose(explanation["neighbour_density"], theirs, rtol=tolerance)
    for row, text in zip(found.row, explanation["neighbours"], strict=True):
        others = np.flatnonzero(truth.near[row] & truth.is_first & (truth.keys[row] > 0))
        nearest_first = others[np.argsort(truth.keys[row, others], kind="stable")]
        assert list(map(int, text.split())) == nearest_first[: 3 * truth.k].tolist()


def check_pairs(inputs, how, options, load):
    keys, distances = oracle_options.table(inputs[0], inputs[-1], np.concatenate(inputs), **options)
    firsts = [
        (oracle_options.table(x, x, x, **options)[0] == 0).argmax(axis=1) == np.arange(len(x))
        for x in inputs
    ]
    wanted = firsts[0][:, None] & firsts[-1] & (keys > 0)
    a, b = np.nonzero(wanted if len(inputs) == 2 else np.triu(wanted))
    order = np.argsort(keys[a, b], kind="stable")[:400]
    settings = PairSettings(
        400, distinct=True, metric=metric_of(inputs[0].shape[1], **options), **how
    )
    pairs = collect_pairs(load(inputs), settings)
    assert_array_equal([pairs.row_a, pairs.row_b], [a[order], b[order]])
    assert_allclose(pairs.distance, distances[a, b][order], rtol=1e-8 if "scale" in options else 0)
    return pairs.distance
