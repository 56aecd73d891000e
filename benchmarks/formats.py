"""The same 10 million rows in each input format, and an input of many small files."""

import statistics
import subprocess
import sys

import numpy as np
from bench import TWO_RANKS, Bench, load, main, print_header, print_row
from files import BARE_READS, LAS_STEP, WRITERS
from measure import ENVIRONMENT, measure

ROWS, SMALL_FILES, SMALL_ROWS = 10**7, 5000, 100
SLACK = 1.3
CAP = "--memory", "400M"

TIMED = """
import sys, time, numpy
path, start = sys.argv[1], time.perf_counter()
exec(sys.argv[2])
print(time.perf_counter() - start)
"""


class Formats(Bench):
    def bare_read(self, path):
        command = [sys.executable, "-c", TIMED, path, BARE_READS[path.suffix]]
        runs = (subprocess.check_output(command, env=ENVIRONMENT) for _ in range(self.repeats))
        return statistics.median(map(float, runs))

    def result(self):
        """Without the header, since LAS has its own names for the columns."""
        return self.output.read_bytes().partition(b"\n")[2]

    def compare(self, original, suffixes, launcher):
        paths = [self.in_format(original, suffix) for suffix in suffixes]
        title = "Input, on 2 ranks" if launcher else "Input, on threads"
        print_header(title, "Seconds", "MiB", "Bare read, s", "Aim, s", "Capped, MiB", "Same")
        hdf5 = measure(self.ours("outliers", original, launcher=launcher), self.repeats)
        expected = self.result()
        print_row(".h5", *hdf5.cells(), "", "", "", "")
        for path in paths:
            found = measure(self.ours("outliers", path, launcher=launcher), self.repeats)
            bare, is_same = self.bare_read(path), self.result() == expected
            ranks = self.stats("outliers", path, *CAP, ranks=2 if launcher else 1)["ranks"]
            capped = max(rank["peak_bytes"] for rank in ranks) >> 20
            aim, is_same = hdf5.seconds + SLACK * bare, is_same and self.result() == expected
            print_row(path.suffix, *found.cells(), f"{bare:.2f}", f"{aim:.2f}", capped, is_same)

    def tables(self, launcher):
        suffixes = ".npy", ".parquet", ".folder", ".csv", ".fits", ".nc"
        self.compare(self.made("towns", ROWS), suffixes, launcher)

    def clouds(self, launcher):
        cloud = self.folder / f"cloud_seed{self.seed}.h5"
        if not cloud.exists():
            points = load(self.made("uniform", ROWS, 3)) * 1000
            self.save(cloud.stem, np.rint(points / LAS_STEP) * LAS_STEP)
        self.compare(cloud, (".las", ".laz"), launcher)

    def small_files(self, launcher):
        (folder := self.folder / f"small_seed{self.seed}").mkdir(exist_ok=True)
        parts = np.split(load(self.made("towns", SMALL_FILES * SMALL_ROWS)), SMALL_FILES)
        print_header(f"{SMALL_FILES:,} files of {SMALL_ROWS} rows", "Seconds", "MiB")
        for suffix in (".npy", ".csv"):
            paths = [folder / f"{number:04}{suffix}" for number in range(SMALL_FILES)]
            for part, path in zip(parts, paths, strict=True):
                WRITERS[suffix](part, path)
            command = [*launcher, "dtolf", "outliers", *paths, "-o", self.output, "--quiet"]
            print_row(suffix, *measure(command, self.repeats).cells())

    def part(self, name):
        for launcher in (TWO_RANKS, []):
            getattr(self, name)(launcher)


if __name__ == "__main__":
    main(Formats, ["tables", "clouds", "small_files"], __doc__)
