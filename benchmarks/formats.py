"""The same 10 million 2-D rows in each input format. ROWS in the environment sets another size."""

import os
import statistics
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measure import ENVIRONMENT, measure
from run import TWO_RANKS, main, print_header, print_row
from scale import Scale

ROWS = int(os.getenv("ROWS", 10**7))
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


class Formats(Scale):
    def copies(self):
        original = self.towns(ROWS)
        paths = {suffix: original.with_suffix(suffix) for suffix in (".npy", ".parquet", ".csv")}
        if not all(path.exists() for path in paths.values()):
            with h5py.File(original) as file:
                points = file["points"][:]
            table = pa.table({"x0": points[:, 0], "x1": points[:, 1]})
            np.save(paths[".npy"], points)
            pa.parquet.write_table(table, paths[".parquet"])
            pa.csv.write_csv(table, paths[".csv"])
        return {".h5": original} | paths

    def bare_read(self, path):
        command = [sys.executable, "-c", BARE_READ, path]
        runs = (subprocess.check_output(command, env=ENVIRONMENT) for _ in range(self.repeats))
        return statistics.median(map(float, runs))

    def compare(self, launcher):
        paths = self.copies()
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
