"""`dtolf` with one of its steps switched off: python without.py STEP ARGUMENTS..."""

import sys
from unittest.mock import patch

from dtolf_mpi.cli.main import main  # isort: skip
import numpy as np

STAND_INS = {
    "pruning": (
        "dtolf_mpi.lof.by_boxes.finish_contenders",
        lambda searched, _, add, __: searched.finish(np.arange(len(searched.floors)), add),
    ),
    "elimination": ("dtolf_mpi.lof.by_boxes.find_unsafe", lambda _, count, *__: np.arange(count)),
    "correlation-aware cuts": (
        "dtolf_mpi.partition.cutting.independent_columns",
        lambda sample: np.arange(sample.shape[1]),
    ),
}

if __name__ == "__main__":
    with patch(*STAND_INS[sys.argv.pop(1)]):
        main()
