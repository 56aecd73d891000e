"""Many short runs on two and three ranks, each of which must end with the right status."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import ENVIRONMENT

INPUTS = Path(__file__).resolve().parent.parent / "tests" / "small_inputs"
STATUSES = {
    "doctor": 0,
    "outliers narrow.npy --explain -o out.csv": 0,
    "scores wide.npy --engine blocks --checkpoint saved -o out.h5": 0,
    "pairs narrow.npy --within 0.02 --groups groups.csv": 0,
    "neighbours narrow.npy -k 3 -o out.parquet": 0,
    "partition narrow.npy -o store.h5": 0,
    f"outliers {INPUTS}/virtual/moved.h5 -k 3": 0,
    f"outliers {INPUTS}/virtual/lost_source.h5 -k 3": 2,
    f"outliers {INPUTS}/fill.csv -k 3": 2,
    f"outliers {INPUTS}/unwritten.h5 -k 3": 2,
    "outliers absent.h5": 2,
    "outliers narrow.npy -k many": 2,
    "scores narrow.npy --memory 50M -o out.h5": 2,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=500)
    runs, wrong = parser.parse_args().runs, 0
    cases = itertools.cycle(itertools.product(STATUSES.items(), "23"))
    variables = ENVIRONMENT | {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
    with tempfile.TemporaryDirectory() as folder:
        for name, columns in (("narrow", 2), ("wide", 20)):
            np.save(Path(folder, name), np.random.default_rng(0).random((900, columns)))
        for (line, status), ranks in itertools.islice(cases, runs):
            command = ["mpiexec", "-n", ranks, "dtolf", *line.split()]
            done = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, timeout=300
            )
            if done.returncode != status:
                wrong += 1
                print(
                    f"{line} on {ranks} ranks: {done.returncode}", done.stderr.decode(), flush=True
                )
    print(f"{runs - wrong} of {runs} runs ended with the right status")
    sys.exit(bool(wrong))
