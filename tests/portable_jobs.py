"""Small jobs whose files must be the same on every processor, all run in one process.

    python portable_jobs.py [--record] [--other-routines] [JOB...]

runs them, or all, in the current folder, on the files that `write_inputs` has put in ../inputs.
"""

import argparse
import importlib
import os
import pickle
import pkgutil
import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from data_gen.main import main as dtolf_gen
from dtolf_mpi.cli import commands
from dtolf_mpi.cli.main import main as dtolf
from dtolf_mpi.kernels import jit
from dtolf_mpi.parallel.launcher import launched_rank
from dtolf_mpi.search import costs
from dtolf_mpi.search.blocks.filters import Float32Filter, Uint8Filter

_METRICS = {
    "euclidean": "@plain",
    "manhattan": "@grid --metric manhattan",
    "chebyshev": "@plain --metric chebyshev",
    "cosine": "@plain --metric cosine",
    "haversine": "@angles --metric haversine --order lat,lon",
    "sky": "@angles --metric sky --order dec,ra",
}
_SIGNATURES = {"hamming": "@codes", "bits": "@codes", "lsh": "@plain"}


def _jobs():
    """Each job's name and command. `@name` is an input, and the name's suffix the format."""
    for engine in ("boxes", "blocks"):
        for metric, rows in _METRICS.items():
            yield f"outliers-{metric}-{engine}.csv", f"outliers {rows} --explain --engine {engine}"
        for metric in ("euclidean", "cosine", "haversine"):
            rows = f"{_METRICS[metric]} --engine {engine}"
            others = f"{rows.split()[0]}-new"
            yield f"scores-{metric}-{engine}.h5", f"scores {rows} -k 5,12"
            yield f"new-{metric}-{engine}.csv", f"scores {rows} --reference {others}"
            yield f"pairs-{metric}-{engine}.csv", f"pairs {rows} --top 300"
            yield f"neighbours-{metric}-{engine}.h5", f"neighbours {rows} -k 4"
        for metric, rows in _SIGNATURES.items():
            yield (
                f"pairs-{metric}-{engine}.csv",
                f"pairs {rows} --metric {metric} --engine {engine}",
            )
    for metric, rows in _SIGNATURES.items():
        yield f"neighbours-{metric}.h5", f"neighbours {rows} --metric {metric} -k 4"
    for name in ("float32", "uint8"):
        yield f"{name}-filter.h5", "scores @wide --engine blocks"
    yield "uint8-rounds.csv", "outliers @clustered --rank-by k-distance --engine blocks"
    yield "uint8-manhattan.csv", "pairs @wide --metric manhattan --engine blocks"
    for scale in ("standard", "robust", "minmax"):
        yield f"scale-{scale}.parquet", f"scores @plain --scale {scale} --engine boxes"
    yield "periodic.csv", "outliers @plain --periodic 3,4,5 --explain"  # only boxes wrap
    yield "ties.csv", "outliers @grid --duplicates count --rank-by k-distance --engine boxes"
    yield "mean.csv", f"outliers {_METRICS['sky']} --rank-by mean-distance --engine boxes"
    yield "by.h5", "scores @grid --by 0 --scale standard"
    yield "global.h5", "scores @large-grid --rank-by global-distance"
    groups = "--groups within.csv-groups.csv"
    yield "within.csv", f"pairs {_METRICS['sky']} --within 2 {groups} --engine boxes"
    for engine in ("boxes", "blocks"):
        rows = f"{_METRICS['sky']} --within 4 --engine {engine}"
        yield f"match-{engine}.csv", f"match {rows} --against @angles-new"
        yield f"one-to-one-{engine}.h5", f"match {rows} --against @angles-new --one-to-one"
        yield f"dedup-{engine}.npy", f"dedup {rows} --removed dedup-{engine}.npy-removed.csv"
        yield f"groups-{engine}.csv", f"pairs @grid --within 1 --engine {engine}"
    yield "leaks.npy", "dedup @plain --within 0.2 --against @plain-new --removed leaks.npy-rows.csv"
    # So low a recall misses pairs, and which ones shows every bit of the hashing.
    yield "recall.csv", "pairs @twins --metric cosine --within 0.002 --recall 0.2 --seed 3"
    yield "store-plain.h5", "partition @plain"
    yield "store-grid.h5", "partition @large-grid"
    yield "store-zeros.h5", "partition @zeros @other-zeros"
    for kind in ("uniform", "clusters", "towns", "sky", "vectors", "replicate"):
        source = "--source @plain" if kind == "replicate" else ""
        yield f"gen-{kind}.h5", f"{kind} {source} --rows 2000 --outliers 3 --pairs 2"


JOBS = dict(_jobs())


def write_inputs(folder):
    random = np.random.default_rng(0)
    inputs = {"grid": random.integers(0, 5, (1500, 6)).astype(float)}  # distances tie
    # Widths tie at so many cuts that AVX2's unstable sort would change some.
    inputs["large-grid"] = random.integers(0, 8, (17_000, 5)).astype(float)
    inputs["zeros"] = random.integers(0, 2, (500, 4)) * [1.0, -1.0, 0.0, -0.0]
    inputs["other-zeros"] = np.where(inputs["zeros"] == 0, -inputs["zeros"], inputs["zeros"])
    inputs["wide"] = random.normal(size=(600, 8)).repeat(5, 1) + random.random((600, 40))
    inputs["clustered"] = np.tile(inputs["wide"], (14, 1)) * 9 + np.random.default_rng(1).random(
        (8400, 40)
    )
    inputs["codes"] = random.integers(0, 4, (60, 24), np.uint8).repeat(10, 0)
    inputs["codes"] ^= random.random((600, 24)) < 0.05
    for name, rows in (("", 900), ("-new", 300)):
        inputs[f"plain{name}"] = random.normal(size=(rows, 3)) * random.random((rows, 1))
        inputs[f"angles{name}"] = random.uniform([-90, -180], [90, 180], (rows, 2))
    twins = random.normal(size=(24_000, 32))
    twins[:200] = twins[-200:] + 0.06 * random.normal(size=(200, 32))
    inputs["twins"] = twins.astype(np.float32)
    folder.mkdir()
    for name, points in inputs.items():
        np.save(folder / f"{name}.npy", points)


def files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def _run(name):
    words = [f"../inputs/{w[1:]}.npy" if w[0] == "@" else w for w in JOBS[name].split()]
    command = dtolf_gen if name.startswith("gen-") else dtolf
    threads = ["--threads", "2"] if command is dtolf else []
    output = "--groups" if name.startswith("groups-") else "-o"
    sys.argv[1:] = [*words, *threads, "--quiet", output, name]
    # Each processor would choose its own filter, and so need kernels that were not recorded.
    unwanted = Float32Filter if name.startswith("uint8") else Uint8Filter
    with ExitStack() as stack:
        stack.enter_context(
            patch.object(costs, "_filter_cost", lambda f: 1e9 * isinstance(f, unwanted))
        )
        if name.startswith("store-"):
            stack.enter_context(patch.object(os, "urandom", bytes))  # for the name of its folder
        try:
            command()
        except SystemExit as end:
            assert not end.code, name


def _record_signatures():
    """Pickle to stdout what cross_compile.py needs to know of each kernel that is used."""
    compile_kernel = jit._compile

    def recording(function, signature):
        pickle.dump((function.__module__, function.__name__, signature), sys.stdout.buffer)
        sys.stdout.flush()
        return compile_kernel(function, signature)

    jit._compile = recording


def _use_other_routines():
    """Give the product a NumPy that is as valid as the real one, and differs wherever it may."""
    ours = ("dtolf_mpi", "data_gen")

    def argsort(values, axis=-1, kind=None):
        if kind == "stable":
            return np.argsort(values, axis, kind)
        if axis is None:
            values, axis = values.ravel(), 0
        return values.shape[axis] - 1 - np.argsort(np.flip(values, axis), axis, "stable")

    def rounded_otherwise(function):
        return lambda *values: np.nextafter(function(*values), 0)

    other = type(np)("numpy")
    other.__getattr__ = lambda name: getattr(np, name)
    other.argsort = argsort
    other.argpartition = lambda values, _, axis=-1: argsort(values, axis)
    inexact = "sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh exp exp2 expm1 log log2"
    for name in [*inexact.split(), "log10", "log1p", "power", "cbrt"]:
        setattr(other, name, rounded_otherwise(getattr(np, name)))
    for command in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        importlib.import_module(command.name)  # the product loads each one late

    for name, module in list(sys.modules.items()):
        # To numba, NumPy's functions are only names for its own.
        if name.startswith(ours) and ".kernels." not in name and hasattr(module, "np"):
            module.np = other


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--other-routines", action="store_true")
    arguments = parser.parse_args()
    if arguments.record and not launched_rank():
        _record_signatures()
    if arguments.other_routines:
        _use_other_routines()
    for job in arguments.jobs:
        _run(job)
