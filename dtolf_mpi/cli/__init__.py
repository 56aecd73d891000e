"""Arguments, messages and exit status. The only place that aborts."""

import gc
import os

# Set before NumPy loads. Ranks and threads fill the cores already, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Imports make many objects and no garbage.
gc.set_threshold(200_000)
