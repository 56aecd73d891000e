"""`dtolf` with one of its steps switched off: python without.py STEP ARGUMENTS..."""

import sys
from unittest.mock import patch

from dtolf_mpi.cli.main import main  # isort: skip
import numpy as np

STAND_INS = {
    "pruning": (
        "dtolf_mpi.detectors.lof.pipeline.finish_contenders",
        lambda searched, _, add, __: searched.finish(np.arange(len(searched.floors)), add),
    ),
    "elimination": (
        "dtolf_mpi.detectors.lof.pipeline.find_unsafe",
        lambda tree, *_: np.arange(tree.locations),
    ),
    "correlation-aware cuts": (
        "dtolf_mpi.partition.cuts.independent_columns",
        lambda sample: np.arange(sample.shape[1]),
    ),
}

if __name__ == "__main__":
    with patch(*STAND_INS[sys.argv.pop(1)]):
        main()
