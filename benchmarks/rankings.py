"""The rankings by distance and --by, beside their peers. The quick form has a tenth of the rows."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from bench import Bench, main, print_header, print_row
from measure import measure, measure_contender

PEERS = Path(__file__).with_name("ranking_peers.py")
GROUP_ROWS = 200


class Rankings(Bench):
    def part(self, name):
        costs = "dtolf, s", "MiB", "Peer", "Peer, s", "MiB", "Times faster"
        print_header("Job", "Input", *costs, "Top rows in common")
        super().part(name)

    def size(self, count):
        return count if self.full else count // 10

    def compare(self, job, options, title, path, peer):
        ours = measure(self.ours(job, path, *options), self.repeats)
        output = self.folder / ("peer.h5" if job == "scores" else "peer.csv")
        theirs = measure_contender([sys.executable, PEERS, peer, path, output], self.repeats, 2)
        common = "" if job == "scores" else len(rows_in(self.output, 1) & rows_in(output, 0))
        ratio, name = f"{theirs.seconds / ours.seconds:.1f}", peer.replace("_", " ")
        words = f"`{' '.join([job, *options])}`"
        print_row(words, title, *ours.cells(), name, *theirs.cells(), ratio, common)

    def global_distance(self):
        """The two define an outlier differently, so their top rows need not agree."""
        rows, options = self.size(10**7), ["--rank-by", "global-distance"]
        title, path = f"clusters, {rows:,} by 10", self.made("clusters", rows, 10)
        for job in ("outliers", "scores"):
            self.compare(job, options, title, path, "isolation_forest")

    def mean_distance(self):
        rows, options = self.size(10**7), ["--rank-by", "mean-distance"]
        title, path = f"uniform, {rows:,} by 3", self.made("uniform", rows, 3)
        for job in ("outliers", "scores"):
            self.compare(job, options, title, path, "sorted_napf")

    def groups(self):
        """Each group has a centre and a spread of its own, and the rows are shuffled."""
        count, random = self.size(20_000), np.random.default_rng(self.seed)
        group = random.permutation(count * GROUP_ROWS) // GROUP_ROWS
        centres, spreads = random.uniform(0, 100, (2, count)), random.lognormal(size=count)
        x, y = centres[:, group] + spreads[group] * random.normal(size=(2, len(group)))
        pq.write_table(pa.table({"group": group, "x": x, "y": y}), self.folder / "groups.parquet")
        title, path = f"{count:,} groups of {GROUP_ROWS} by 2", self.folder / "groups.parquet"
        self.compare("outliers", ["--by", "group"], title, path, "scikit_learn_loop")


def rows_in(path, header_lines):
    return set(np.loadtxt(path, delimiter=",", skiprows=header_lines, usecols=0))


if __name__ == "__main__":
    main(Rankings, ["global_distance", "mean_distance", "groups"], __doc__)
