"""Compile kernels for x86-64 into the kernel cache, natively: under emulation it takes minutes.

It reads from stdin what `portable_jobs.py --record` writes. The NUMBA_* variables name the
processor and the cache, and must be those of the run that is to load the kernels.
With --assembly, it prints that of the byte filter instead.
"""

import pickle
import sys
from importlib import import_module

from llvmlite import binding

TRIPLE = "x86_64-unknown-linux-gnu"
ROWS_AT = {"_square_codes": 1, "decide_codes": 0}


def aim_at_x86():
    """Call this before numba or a kernel is imported, since both ask for the target then."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.get_process_triple = lambda: TRIPLE
    binding.Target.from_default_triple = lambda: binding.Target.from_triple(TRIPLE)
    binding.check_jit_execution = lambda: None  # it would run x86 code here


def compile_recorded(stream):
    from numba import typeof

    from dtolf_mpi.kernels import bytewise, jit

    while stream.peek(1):
        module, name, signature = pickle.load(stream)
        if name in ROWS_AT:  # only Arm has an instruction for two rows
            at = ROWS_AT[name]
            signature = *signature[:at], typeof(bytewise.ONE_ROW), *signature[at + 1 :]
        jit._compile(getattr(import_module(module), name).__wrapped__, signature)


def print_byte_filter():
    import numba
    import numpy as np

    from dtolf_mpi.kernels import bytewise, codes, jit, space

    words = (np.empty([2] * axes, np.int32) for axes in (2, 3, 3))
    given = space.EUCLIDEAN, bytewise.ONE_ROW, *words, np.empty(2, np.float32)
    compiled = numba.njit(codes._square_codes.__wrapped__, **jit._OPTIONS)
    compiled.compile(signature := tuple(map(numba.typeof, given)))
    print(compiled.inspect_asm(signature))


if __name__ == "__main__":
    aim_at_x86()
    print_byte_filter() if "--assembly" in sys.argv else compile_recorded(sys.stdin.buffer)
