"""Time dtolf on two ranks beside each peer on two threads, and print Markdown tables.

Real inputs are taken from the folder DTOLF_DATA/data, and skipped where it is not set.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import h5py
from measure import measure, peak_bytes_of, seconds_of

PEERS = Path(__file__).with_name("peers.py")
TWO_RANKS = ["mpiexec", "-n", 2]
TWO_THREADS = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
TREE_PEERS = ["scikit-learn", "pykdtree"]

GENERATED = {
    "towns": "towns --rows 10000000 --seed 1",
    "towns_sorted": "towns --rows 10000000 --seed 1 --order sorted",
    "tiny": "towns --rows 1000 --seed 1",
}

OUTLIER_JOBS = [  # input, k, peers
    ("gshhg_shoreline", 6, TREE_PEERS),
    ("towns", 6, TREE_PEERS),
    ("towns_sorted", 6, TREE_PEERS),
    ("osm_nodes", 6, TREE_PEERS),
    ("tiger_segments", 6, TREE_PEERS),
    ("sdss_quasars", 6, TREE_PEERS),
]


class Bench:
    def __init__(self, folder, repeats, only):
        self.folder, self.repeats, self.only = folder, repeats, only
        self.output = folder / "result.csv"

    def input(self, name):
        """An uncompressed file of this name, or None if its data is not here or not asked for."""
        path = self.folder / f"{name}.h5"
        real = Path(os.getenv("DTOLF_DATA", self.folder), "data", path.name)
        if self.only and name not in [*self.only, "tiny"]:
            return None
        if not path.exists() and name in GENERATED:
            seconds_of([*TWO_RANKS, "dtolf-gen", *GENERATED[name].split(), "-o", path, "--quiet"])
        elif not path.exists() and real.exists():
            with h5py.File(real) as packed, h5py.File(path, "w") as plain:
                plain["points"] = packed["points"][:]
        return path if path.exists() else None

    def ours(self, job, path, *options, launcher=TWO_RANKS):
        return [*launcher, "dtolf", job, path, *options, "-o", self.output, "--quiet"]

    def first_run(self):
        with tempfile.TemporaryDirectory() as cache:
            seconds = seconds_of(self.ours("outliers", self.input("tiny")), NUMBA_CACHE_DIR=cache)
        print(f"First run, compiling on two ranks: {seconds:.1f} s\n")

    def outliers(self):
        print("| Top 100 outliers | k | Program | Seconds | Peak MiB | dtolf is faster by |")
        print("|---|---|---|---|---|---|")
        for name, k, peers in OUTLIER_JOBS:
            if path := self.input(name):
                ours = measure(self.ours("outliers", path, "-k", k), self.repeats)
                report(name, k, "dtolf", ours)
                for peer in peers:
                    command = [sys.executable, PEERS, peer, path, self.output, k, 100]
                    report(name, k, peer, measure(command, self.repeats, **TWO_THREADS), ours)

    def elimination(self):
        if not (path := self.input("towns")):
            return
        stats_file = self.folder / "stats.json"
        print(
            "\n| towns, k | Eliminated, 8 ranks | Sent, 8 ranks | Bytes a row, 2 ranks |",
            "|---|---|---|---|",
            sep="\n",
        )
        for k in (6, 20):
            command = self.ours(
                "outliers", path, "-k", k, "--stats", stats_file, launcher=["mpiexec", "-n", 8]
            )
            seconds_of(command, MPIR_CVAR_ENABLE_HEAVY_YIELD="1")
            stats = json.loads(stats_file.read_text())
            large, tiny = (
                peak_bytes_of(self.ours("outliers", p, "-k", k)) for p in (path, self.input("tiny"))
            )
            shares = (f"{stats[name] / stats['rows']:.2%}" for name in ("eliminated", "sent"))
            print(f"| {k}", *shares, f"{(large - tiny) / stats['rows']:.0f} |", sep=" | ")


def report(name, size, program, measured, ours=None):
    ratio = f"{measured.seconds / ours.seconds:.1f}x" if ours else ""
    cells = name, size, program, f"{measured.seconds:.2f}", measured.peak_bytes >> 20, ratio
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", help="only these inputs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="keeps the inputs")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.folder, arguments.repeats, arguments.inputs)
    bench.first_run()
    bench.outliers()
    bench.elimination()
