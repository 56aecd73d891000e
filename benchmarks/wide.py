"""Wide rows, beside the pipelines that an expert would assemble.

The peers are those of `peers.py`, in the folder that DTOLF_DATA names. Of several, the fastest
counts that finds nine tenths of the exact list. The real inputs are skipped unless the benchmark's
folder has them: `text.h5` from `text_vectors.py` beside the peers, and `embeddings.h5`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from bench import TWO_RANKS, Bench, load, main, print_header, print_row
from measure import ENVIRONMENT, Measurement, measure, peak_bytes_of, wants_more

PEERS = Path(os.getenv("DTOLF_DATA", "."), "peers.py")
FAST_SCAN = "faiss-fastscan probes=12 repair=300"
LOF_PEERS, CELLS = ["int8", FAST_SCAN], "cells-pairs probes=2"


class Wide(Bench):
    def part(self, name):
        if name != "millions" and not PEERS.exists():
            return print(f"{name} is skipped: {PEERS} is missing")
        print_header("Job", "Input", "dtolf, s", "MiB", "Peer", "Peer, s", "Finds", "Times faster")
        super().part(name)

    def compare(self, job, size, title, path, peers, *options):
        """`size` is k, or the length of a list of pairs."""
        if not path:
            return
        options = ["--top" if job == "pairs" else "-k", str(size), *options]
        ours = measure(self.ours(job, path, *options), self.repeats)
        columns = (0, 1) if job == "pairs" else (0,)
        exact = np.loadtxt(self.output, int, delimiter=",", skiprows=1, usecols=columns, ndmin=2)
        results = [self.run_peer(peer, path, size, {*map(tuple, exact.tolist())}) for peer in peers]
        _, seconds, peer, share = min((share < 0.9, *rest, share) for share, *rest in results)
        cells = f"`{peer}`", f"{seconds:.2f}", f"{share:.1%}", f"{seconds / ours.seconds:.1f}"
        print_row(f"`{' '.join([job, *options])}`", title, *ours.cells(), *cells)

    def run_peer(self, peer, path, size, exact):
        name, *options = peer.split()
        command, times = [sys.executable, PEERS, name, path, str(size), *options], []
        while wants_more(times, self.repeats):
            start = time.perf_counter()
            run = subprocess.run(command, env=ENVIRONMENT, capture_output=True, check=True)
            times.append(time.perf_counter() - start)
        found = {tuple(map(int, line.split())) for line in run.stdout.splitlines()}
        return len(found & exact) / len(exact), np.median(times), peer

    def targets(self):
        text, title = self.real("text"), "331,524 text vectors"
        first = text and self.save("text_100000", load(text)[:100_000])
        self.compare("outliers", 20, "100,000 text vectors", first, ["int8"])
        for peer in (FAST_SCAN, "faiss-flat"):  # the second is what most users run
            self.compare("outliers", 20, "mnist", self.real("mnist"), [peer])
        self.compare("outliers", 20, title, text, ["cells-isolated"], "--rank-by", "k-distance")
        for options in ([], ["--recall", "0.99"]):
            self.compare("pairs", 1000, title, text, [CELLS], *options)

    def kinds(self):
        inputs = {}
        if path := self.real("embeddings"):  # the peers have no rule for copies
            rows = np.random.default_rng(self.seed).permutation(np.unique(load(path), axis=0))
            inputs[f"{len(rows):,} distinct embeddings"] = self.save("distinct_embeddings", rows)
        for kind, rows, columns in [
            ("vectors", 60_000, 256),
            ("noise", 60_000, 128),
            ("amounts", 30_000, 64),
        ]:
            inputs[f"{kind}, {rows:,} by {columns}"] = self.made(kind, rows, columns)
        for title, path in inputs.items():
            self.compare("outliers", 20, title, path, LOF_PEERS + ["gemm"] * ("amounts" in title))
            exact = (
                "pca-pairs prefix=128" if "noise" in title else "pca-pairs"
            )  # no axis leads there
            self.compare("pairs", 1000, title, path, [exact, CELLS])
        path = self.made("vectors", 30_000, 128)
        self.compare("outliers", 100, "vectors, 30,000 by 128", path, LOF_PEERS)

    def millions(self):
        """It has no peer, and takes ten minutes and 10 GB of disk."""
        options = "--metric cosine --within 0.1 --recall 0.99 --memory 2000M"
        for rows in (300_000, 3_000_000) if self.full else ():
            path, kept = self.made("vectors", rows, 384), self.folder / "kept.h5"
            command = [*TWO_RANKS, "dtolf", "dedup", path, "-o", kept, "--quiet", *options.split()]
            start, peak = time.perf_counter(), peak_bytes_of(command)
            cells = Measurement(time.perf_counter() - start, peak).cells()
            print_row(f"`dedup {options}`", f"vectors, {rows:,} by 384", *cells, *[""] * 4)


if __name__ == "__main__":
    main(Wide, ["targets", "kinds", "millions"], __doc__)
