"""Time dtolf beside its peers on every kind of input, and print Markdown tables.

The quick form has a tenth of the rows, a million at most, and no real input. Real inputs come from
the folder DTOLF_DATA/data, and `embeddings.h5` from embed.py; one that is absent is skipped.
"""

import functools
import sys
from pathlib import Path

from bench import TWO_RANKS, Bench, main, print_header, print_row
from cells import GROUPS, LONG, MILLION
from measure import measure, measure_contender

CONTENDERS = sys.executable, "-Wignore", Path(__file__).with_name("contenders.py")
CALLS = "function", "estimator"
METRIC_OPTIONS = {"haversine": ["--order", "lon,lat"], "periodic": ["--periodic", 1]}

measure_once = functools.cache(measure_contender)  # cells may have a peer's run in common


class Matrix(Bench):
    def part(self, name):
        return self.compare(name) if name in GROUPS else super().part(name)

    def compare(self, group):
        print_header(
            f"Job ({group})", "Input", "Through", "dtolf, s", "MiB", "Peer", "Peer, s", "MiB",
            "Times faster",
        )  # fmt: skip
        for cell, path in self.with_inputs(GROUPS[group]):
            own = self.time_ours(cell, path)
            for peer in (*cell.experts(), *cell.peers):
                theirs = self.time_contender(peer, cell, path)
                ratio = f"{theirs.seconds / own.seconds:.1f}"
                print_row(*cell.describe(), *own.cells(), peer, *theirs.cells(), ratio)

    def cores(self):
        ways = "1 rank", "2 ranks", "2 threads"
        print_header("Job", "Input", "One core, s", *(f"{way}, times faster" for way in ways[1:]))
        for cell, path in self.with_inputs(LONG):
            one, *two = (self.time_ours(cell._replace(through=way), path).seconds for way in ways)
            print_row(*cell.describe()[:2], f"{one:.2f}", *(f"{one / each:.2f}" for each in two))

    def with_inputs(self, cells):
        for cell in cells:
            if cell.rows and not self.full:
                cell = cell._replace(rows=min(max(cell.rows // 10, min(cell.rows, 5000)), MILLION))
            if cell.rows:
                yield cell, self.in_format(self.made(*cell[1:4]), cell.suffix)
            elif self.full and (path := self.real(cell.input)):
                yield cell, path

    def time_ours(self, cell, path):
        if cell.through in CALLS:
            return self.time_contender(cell.through, cell, path)
        options = [*cell.options, *METRIC_OPTIONS.get(cell.metric, ["--metric", cell.metric])]
        options += ["-k", cell.k] if cell.job != "pairs" else []
        options += ["--top", cell.top] if cell.job != "scores" else []
        options += ["--threads", 2 if cell.through == "2 threads" else 1]
        launcher = TWO_RANKS if cell.through == "2 ranks" else []
        return measure(self.ours(cell.job, path, *options, launcher=launcher), self.repeats)

    def time_contender(self, name, cell, path):
        metric = "euclidean" if cell.metric == "lsh" else cell.metric  # what it stands in for
        command = *CONTENDERS, name, cell.job, path, cell.k, cell.top, metric
        command += () if cell.through in CALLS else ("-o", self.output)
        return measure_once(command, self.repeats, threads=1 if cell.through == "1 rank" else 2)


if __name__ == "__main__":
    main(Matrix, [*GROUPS, "cores"], __doc__)
