"""What all benchmarks share: their inputs, dtolf's commands, and Markdown tables."""

import argparse
import compileall
import json
import os
from pathlib import Path

import h5py
import numpy as np
from files import WRITERS
from measure import seconds_of

TWO_RANKS = ["mpiexec", "-n", 2]

GENERATED = {  # the arguments of dtolf-gen
    "towns": "towns",
    "sorted towns": "towns --order sorted",
    "sorted float32 towns": "towns --order sorted --dtype float32",
    "planted towns": "towns --outliers 100",
    "uniform": "uniform",
    "clusters": "clusters",
    "stars": "sky",
    "vectors": "vectors --dtype float32",
    "planted vectors": "vectors --pairs 100",
    "noise": "clusters --clusters 1 --dtype float32",
}


def piles(random, rows, columns):
    """Nine rows in ten are copies, in piles of up to some thousands."""
    locations = random.normal(size=(rows // 10, columns))
    return locations[(random.random(rows) ** 2 * len(locations)).astype(int)]


def hashes(random, rows, columns):
    """Random 64-bit words, of which 2,000 have a twin up to three bits away."""
    words = random.integers(2**64, size=(rows, columns), dtype=np.uint64)
    flips = np.uint64(1) << random.integers(64, size=(3, 2000, 1), dtype=np.uint64)
    words[-2000:] = words[:2000]
    words[-2000:, :1] ^= np.bitwise_or.reduce(flips)
    return words


def answers(random, rows, columns):
    """A survey: each column is one of five values."""
    return random.integers(5, size=(rows, columns), dtype=np.uint8)


def amounts(random, rows, columns):
    """Heavy tails in every column, as prices and counts have."""
    return random.lognormal(0, 2, (rows, columns)).astype(np.float32)


DRAWN = {kind.__name__: kind for kind in (piles, hashes, answers, amounts)}


class Bench:
    def __init__(self, folder, repeats, seed, full):
        self.folder, self.repeats, self.seed, self.full = folder, repeats, seed, full
        self.output = folder / "result.csv"

    def part(self, name):
        getattr(self, name)()

    def made(self, kind, rows, columns=2):
        """A file of synthetic points, which is kept for later runs."""
        path = self.folder / f"{kind.replace(' ', '_')}_{rows}x{columns}_seed{self.seed}.h5"
        if path.exists():
            return path
        if kind in DRAWN:
            return self.save(
                path.stem, DRAWN[kind](np.random.default_rng(self.seed), rows, columns)
            )
        shape = "--rows", rows, "--columns", columns, "--seed", self.seed
        seconds_of(
            [*TWO_RANKS, "dtolf-gen", *GENERATED[kind].split(), *shape, "-o", path, "--quiet"]
        )
        return path

    def real(self, name):
        """An uncompressed copy of a real input, or None if its data is not here."""
        path = self.folder / f"{name}.h5"
        packed = Path(os.getenv("DTOLF_DATA", self.folder), "data", path.name)
        if not path.exists() and packed.exists():
            self.save(name, load(packed))
        return path if path.exists() else None

    def save(self, name, points):
        with h5py.File(self.folder / f"{name}.h5", "w") as file:
            file["points"] = points
        return self.folder / f"{name}.h5"

    def in_format(self, original, suffix):
        path = original.with_suffix(suffix)
        if not path.exists():
            WRITERS[suffix](load(original), path)
        return path

    def ours(self, job, path, *options, launcher=TWO_RANKS, program=("dtolf",)):
        output = self.output.with_suffix(".h5") if job in ("scores", "partition") else self.output
        return [*launcher, *program, job, path, "-o", output, "--quiet", *options]

    def stats(self, job, path, *options, ranks=2, **how):
        """One run's `--stats`, with its whole time."""
        file, launcher = self.folder / "stats.json", ["mpiexec", "-n", ranks]
        command = self.ours(job, path, *options, "--stats", file, launcher=launcher, **how)
        seconds = seconds_of(command, MPIR_CVAR_ENABLE_HEAVY_YIELD=str(int(ranks > 2)))
        return json.loads(file.read_text()) | {"seconds": seconds}


def load(path):
    with h5py.File(path) as file:
        return file["points"][:]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def main(kind, parts, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--full", action="store_true", help="full sizes, and not the quick form")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=7, help="of the generated inputs")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="keeps the inputs")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # As in an installed package, and in the peers.
    compileall.compile_dir(Path(__file__).parent.parent / "dtolf_mpi", quiet=1)
    bench = kind(arguments.folder, arguments.repeats, arguments.seed, arguments.full)
    for part in arguments.parts or parts:
        bench.part(part)
