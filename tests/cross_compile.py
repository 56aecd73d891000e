"""Compile kernels for x86-64 into the kernel cache, natively: under emulation it takes minutes.

It reads from stdin what `portable_jobs.py --record` writes. The NUMBA_* variables name the
processor and the cache, and must be those of the run that is to load the kernels.
"""

import pickle
import sys
from importlib import import_module

from llvmlite import binding

TRIPLE = "x86_64-unknown-linux-gnu"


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
        if name == "_square_codes":  # only Arm has an instruction for two rows
            signature = signature[0], typeof(bytewise.ONE_ROW), *signature[2:]
        jit._compile(getattr(import_module(module), name).__wrapped__, signature)


if __name__ == "__main__":
    aim_at_x86()
    compile_recorded(sys.stdin.buffer)
