"""Time dtolf on two ranks beside each peer on two threads, and print Markdown tables.

Real inputs come from the folder DTOLF_DATA/data, and `embeddings.h5` from embed.py. An input that
is absent is skipped.
"""

import argparse
import compileall
import json
import os
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from measure import measure, measure_peer, peak_bytes_of, seconds_of

PEERS = Path(__file__).with_name("peers.py")
TWO_RANKS = ["mpiexec", "-n", 2]
TREES = ["scikit-learn", "pykdtree"]

GENERATED = {
    "tiny": "towns --rows 1000",
    "towns": "towns --rows 10000000",
    "towns_sorted": "towns --rows 10000000 --order sorted",
    "uniform": "uniform --rows 5000000 --columns 3",
    "stars": "sky --rows 500000",
    "vectors": "vectors --rows 60000 --dtype float32",
    "noise": "clusters --clusters 1 --columns 128 --rows 60000 --dtype float32",
} | {
    f"records_{rows}": f"vectors --rows {rows} --columns 64 --pairs 100"
    for rows in (10_000, 50_000, 100_000, 200_000)
}

JOBS = {  # job, input, k, peers
    "narrow": [
        ("outliers", "gshhg_shoreline", 6, TREES),
        ("outliers", "towns", 6, TREES),
        ("outliers", "towns_sorted", 6, TREES),
        ("outliers", "osm_nodes", 6, TREES),
        ("outliers", "tiger_segments", 6, TREES),
        ("outliers", "sdss_quasars", 6, TREES),
        ("outliers", "towns", 20, TREES),
        ("outliers", "uniform", 20, TREES),
        ("outliers", "stars", 20, TREES),
        ("outliers", "adbench_cover", 20, TREES),
        ("outliers", "adbench_mammography", 20, TREES),
        ("pairs", "towns", 1, ["pykdtree"]),
    ],
    "wide": [
        *(("pairs", name, 1, ["faiss"]) for name in ("mnist", "vectors", "embeddings")),
        *(
            ("outliers", name, 20, ["faiss"])
            for name in ("mnist", "vectors", "embeddings", "noise")
        ),
    ],
}


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


class Bench:
    def __init__(self, folder, repeats, seed):
        self.folder, self.repeats, self.seed = folder, repeats, seed
        self.output = folder / "result.csv"

    def input(self, name):
        """An uncompressed file of this name, or None if its data is not here."""
        path = self.folder / f"{name}.h5"
        real = Path(os.getenv("DTOLF_DATA", self.folder), "data", path.name)
        if name in GENERATED:
            path = path.with_stem(f"{name}_seed{self.seed}")
            if not path.exists():
                seconds_of(
                    [
                        *TWO_RANKS,
                        "dtolf-gen",
                        *GENERATED[name].split(),
                        "--seed",
                        self.seed,
                        "-o",
                        path,
                        "--quiet",
                    ]
                )
        elif not path.exists() and real.exists():
            with h5py.File(real) as packed:
                self.save(name, packed["points"][:])
        return path if path.exists() else None

    def save(self, name, points):
        with h5py.File(self.folder / f"{name}.h5", "w") as file:
            file["points"] = points
        return self.folder / f"{name}.h5"

    def ours(self, job, path, *options, launcher=TWO_RANKS):
        return [*launcher, "dtolf", job, path, *options, "-o", self.output, "--quiet"]

    def listed_pairs(self):
        return set(
            map(tuple, np.loadtxt(self.output, int, delimiter=",", skiprows=1, usecols=(0, 1)))
        )

    def first_run(self):
        print_header("First run, with nothing compiled", "Seconds")
        for job in ("outliers", "pairs"):
            with tempfile.TemporaryDirectory() as cache:
                print_row(
                    job,
                    f"{seconds_of(self.ours(job, self.input('tiny')), NUMBA_CACHE_DIR=cache):.1f}",
                )

    def narrow(self):
        self.compare(JOBS["narrow"])

    def wide(self):
        self.compare(JOBS["wide"])

    def compare(self, jobs):
        print_header("Job", "Input", "dtolf, s", "MiB", "Peer", "Peer, s", "MiB", "Times faster")
        for job, name, k, peers in jobs:
            if not (path := self.input(name)):
                continue
            top, options = (100, ["-k", k]) if job == "outliers" else (1000, [])
            variants = (
                [options, ["--distinct"]] if (job, name) == ("pairs", "embeddings") else [options]
            )
            ours = [
                measure(self.ours(job, path, "--top", top, *variant), max(self.repeats, 5))
                for variant in variants
            ]
            for peer in peers:
                theirs = measure_peer(
                    [sys.executable, "-Wignore", PEERS, job, peer, path, self.output, k, top],
                    self.repeats,
                )
                for variant, own in zip(variants, ours, strict=True):
                    ratio = f"{theirs.seconds / own.seconds:.1f}"
                    print_row(
                        " ".join(map(str, [job, *variant])),
                        name,
                        *own.cells(),
                        peer,
                        *theirs.cells(),
                        ratio,
                    )

    def elimination(self):
        path, stats_file = self.input("towns"), self.folder / "stats.json"
        print_header(
            "k",
            "Eliminated, 8 ranks",
            "Sent, 8 ranks",
            "Peak bytes a row above a tiny run's, 2 ranks",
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
            shares = (f"{stats[name] / stats['rows']:.1%}" for name in ("eliminated", "sent"))
            print_row(k, *shares, f"{(large - tiny) / stats['rows']:.0f}")

    def lsh(self):
        """The join paper's experiment."""
        print_header(
            "Rows", "Top", "Seconds", "Recall of the Euclidean top", "Planted pairs listed"
        )
        sizes = [(rows, 20) for rows in (10_000, 50_000, 200_000)] + [
            (100_000, top) for top in (10, 20, 40, 80)
        ]
        for rows, top in sorted(sizes):
            path = self.input(f"records_{rows}")
            seconds_of(self.ours("pairs", path, "--top", top))
            exact = self.listed_pairs()
            command = self.ours("pairs", path, "--top", top, "--metric", "lsh")
            seconds, listed = measure(command, self.repeats).seconds, self.listed_pairs()
            with h5py.File(path) as file:
                pair = file["pair"][:]
            planted = sum(pair[a] == pair[b] != 0 for a, b in listed)
            shares = (f"{count / top:.0%}" for count in (len(exact & listed), planted))
            print_row(f"{rows:,}", top, f"{seconds:.2f}", *shares)

    def bits(self):
        """Random hashes, of which 2,000 are copied with three bits flipped."""
        print_header("64-bit hashes", "Seconds", "MiB")
        random = np.random.default_rng(self.seed)
        for rows in (10**5, 10**6, 3 * 10**6, 10**7):
            hashes = random.integers(2**64, size=rows, dtype=np.uint64)
            flips = random.permuted(np.tile(np.arange(64, dtype=np.uint64), (2000, 1)), axis=1)[
                :, :3
            ]
            hashes[-2000:] = hashes[:2000] ^ (np.uint64(1) << flips).sum(axis=1)
            command = self.ours(
                "pairs", self.save("hashes", hashes), "--metric", "bits", "--top", 1000
            )
            print_row(f"{rows:,}", *measure(command, self.repeats).cells())

    def copies(self):
        print_header("A million rows", "Metric", "Identical, s", "Distinct, s")
        random = np.random.default_rng(self.seed)
        for metric, distinct in [
            ("euclidean", random.random((10**6, 2))),
            ("bits", random.integers(2**32, size=10**6)),
        ]:
            paths = self.save("identical", np.ones_like(distinct)), self.save("distinct", distinct)
            seconds = (
                measure(self.ours("pairs", path, "--metric", metric), self.repeats).seconds
                for path in paths
            )
            print_row(distinct.dtype, metric, *(f"{each:.2f}" for each in seconds))

    def block_memory(self):
        """mnist ten times over, each copy rolled by a different number of pixels."""
        if not (path := self.input("mnist")):
            return
        with h5py.File(path) as file:
            points = np.concatenate(
                [np.roll(file["points"], 3 * copy, axis=1) for copy in range(10)]
            )
        print_header("Rows", "Own rows, MiB a rank", "Peak above a tiny run's, MiB a rank")
        tiny = peak_bytes_of(
            self.ours("pairs", self.save("rolled", points[:1000]), "--engine", "blocks")
        )
        for rows in (len(points) // 10, len(points)):
            peak = peak_bytes_of(
                self.ours("pairs", self.save("rolled", points[:rows]), "--top", 1000)
            )
            print_row(f"{rows:,}", points[:rows].nbytes >> 21, (peak - tiny) >> 21)


PARTS = ["first_run", "narrow", "elimination", "wide", "lsh", "bits", "copies", "block_memory"]


def main(kind, parts, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=7, help="of the generated inputs")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="keeps the inputs")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # As in an installed package, and in the peers.
    compileall.compile_dir(PEERS.parent.parent / "dtolf_mpi", quiet=1)
    bench = kind(arguments.folder, arguments.repeats, arguments.seed)
    for part in arguments.parts or parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main(Bench, PARTS, __doc__)
