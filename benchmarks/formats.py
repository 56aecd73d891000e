"""The same 10 million 2-D rows in each input format."""

import statistics
import subprocess
import sys

from bench import TWO_RANKS, Bench, main, print_header, print_row
from measure import ENVIRONMENT, measure

ROWS = 10**7
SLACK = 1.3

# The import is timed too, since no reader can do without it.
BARE_READ = """
import sys, time, numpy
start = time.perf_counter()
import pyarrow.csv
pyarrow.set_cpu_count(2)
table = pyarrow.csv.read_csv(sys.argv[1])
print(time.perf_counter() - start)
"""


class Formats(Bench):
    def bare_read(self, path):
        command = [sys.executable, "-c", BARE_READ, path]
        runs = (subprocess.check_output(command, env=ENVIRONMENT) for _ in range(self.repeats))
        return statistics.median(map(float, runs))

    def compare(self, launcher):
        original = self.made("towns", ROWS)
        paths = {
            each: self.in_format(original, each) for each in (".h5", ".npy", ".parquet", ".csv")
        }
        bare = self.bare_read(paths[".csv"])
        title = "Input, on 2 ranks" if launcher else "Input, on threads"
        print_header(title, "MB", "Seconds", "MiB", "Aim, s", "Same bytes")
        for suffix, path in paths.items():
            found = measure(self.ours("outliers", path, launcher=launcher), self.repeats)
            if suffix == ".h5":
                hdf5, expected = found.seconds, self.output.read_bytes()
            aim = hdf5 + SLACK * bare if suffix == ".csv" else SLACK * hdf5
            checks = f"{aim:.2f}", self.output.read_bytes() == expected
            size = path.stat().st_size // 10**6
            print_row(suffix, size, *found.cells(), *(("", "") if suffix == ".h5" else checks))
        print_row(".csv, by pyarrow's `read_csv` alone", "", f"{bare:.2f}", "", "", "")

    def on_ranks(self):
        self.compare(TWO_RANKS)

    def on_threads(self):
        self.compare([])


if __name__ == "__main__":
    main(Formats, ["on_ranks", "on_threads"], __doc__)
