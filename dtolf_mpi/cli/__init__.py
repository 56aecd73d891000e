"""Arguments, messages and exit status. The only place that aborts."""

import gc
import os
import sys

from dtolf_mpi.errors import NO_WINDOWS

if sys.platform == "win32":
    sys.exit(NO_WINDOWS)
# Set before NumPy loads. Ranks and threads fill the cores already, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Imports make many objects and no garbage.
gc.set_threshold(200_000)
