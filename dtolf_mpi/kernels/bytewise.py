"""Instructions on lanes of 32-bit words, each of which holds four unsigned bytes.

A vector of totals holds the pairs of one row with 16 points. Under Arm's matrix instruction it
holds those of two rows with 8 points, as four registers of 2 by 2 pairs, and a step is two words.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.registry import cpu_target

from dtolf_mpi.kernels.lanes import (
    IS_ARM,
    LANES,
    SINGLES,
    WORDS,
    call_llvm,
    instruction,
    suffix_of,
    vector_of,
)

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_BYTES, _REGISTER = ir.VectorType(_I8, 4 * LANES), ir.VectorType(_I32, 4)
_HWCAP2, _HAS_I8MM = 26, 1 << 13  # in Linux's auxiliary vector
# LLVM ends the process on the name `ummla` where it misjudges the processor, so this spells the
# instruction's bits. Each register's number comes from a symbol that is named after it.
_UMMLA = "; ".join(f".set .Lnumber_v{n}, {n}" for n in range(32))
_UMMLA += "; .inst 0x6E80A400 | (.Lnumber_$3 << 16) | (.Lnumber_$2 << 5) | .Lnumber_$0"

# The rows of a vector. As with `Space`, numba types a tuple by its length.
Rows = tuple[int, ...]
ONE_ROW, TWO_ROWS = (0,), (0, 0)


@instruction(lambda words: SINGLES)
def to_singles(builder: Any, words: Any) -> Any:
    return builder.sitofp(words, vector_of(ir.FloatType()))


def _by_bytes(builder: Any, name: str, a: Any, b: Any) -> Any:
    pair = [builder.bitcast(words, _BYTES) for words in (a, b)]
    result = call_llvm(builder, f"llvm.{name}.{suffix_of(pair[0])}", pair[0].type, *pair)
    return builder.bitcast(result, a.type)


@instruction(lambda a, b: a)
def byte_steps(builder: Any, a: Any, b: Any) -> Any:
    """|a - b| for each unsigned byte of the words."""
    high, low = (_by_bytes(builder, name, a, b) for name in ("umax", "umin"))
    steps = builder.sub(builder.bitcast(high, _BYTES), builder.bitcast(low, _BYTES))
    return builder.bitcast(steps, a.type)


@instruction(lambda a, b: a)
def larger_bytes(builder: Any, a: Any, b: Any) -> Any:
    return _by_bytes(builder, "umax", a, b)


@instruction(lambda words: words)
def largest_byte(builder: Any, words: Any) -> Any:
    for bits in (16, 8):
        words = _by_bytes(
            builder, "umax", words, builder.lshr(words, ir.Constant(words.type, bits))
        )
    return builder.and_(words, ir.Constant(words.type, 255))


@instruction(lambda rows, array, position: WORDS)
def load_repeated(builder: Any, rows: Any, array: Any, position: Any) -> Any:
    """One word in every lane; or for two rows, four words in every register."""
    count = rows.type.count**2
    address = builder.bitcast(
        builder.gep(array, [position]), ir.VectorType(_I32, count).as_pointer()
    )
    return _lanes(builder, builder.load(address, align=4), [n % count for n in range(LANES)])


@instruction(lambda rows, array, position, stride, lanes: types.none)
def store_rows(builder: Any, rows: Any, array: Any, position: Any, stride: Any, lanes: Any) -> None:
    """Store each row's lanes side by side, and the rows `stride` apart."""
    count = rows.type.count
    for row in range(count):
        own = _lanes(builder, lanes, [n for n in range(LANES) if n // count % count == row])
        address = builder.gep(array, [builder.add(position, builder.mul(stride, stride.type(row)))])
        builder.store(own, builder.bitcast(address, own.type.as_pointer()), align=4)


@instruction(lambda rows, totals, a, b: totals)
def add_byte_products(builder: Any, rows: Any, totals: Any, a: Any, b: Any) -> Any:
    """Add to each lane of `totals` the dot product of its row's bytes and its point's."""
    if rows.type.count == 2:
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(_REGISTER, [_REGISTER, vector_of(_I8), vector_of(_I8)])
        code = ir.InlineAsm(kind, _UMMLA, "=w,0,w,w")
        return _by_registers(builder, lambda *values: builder.call(code, values), totals, a, b)
    if has_byte_products():
        udot = partial(call_llvm, builder, "llvm.aarch64.neon.udot.v4i32.v16i8", _REGISTER)
        return _by_registers(builder, udot, totals, a, b)
    for shift in range(0, 32, 8):
        shifted = (builder.lshr(words, ir.Constant(a.type, shift)) for words in (a, b))
        product = builder.mul(*(builder.and_(each, ir.Constant(a.type, 255)) for each in shifted))
        totals = builder.add(totals, product)
    return totals


@functools.cache
def has_byte_products() -> bool:
    """Whether numba's target has Arm's `udot`. LLVM's feature list omits it, so compile a probe."""
    if not IS_ARM:
        return False
    probe = binding.parse_assembly("""
        declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
        define i32 @probe(<16 x i8> %bytes) {
            %words = zext <16 x i8> %bytes to <16 x i32>
            %squares = mul <16 x i32> %words, %words
            %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
            ret i32 %sum
        }""")
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    return "udot" in machine.emit_assembly(probe)


@functools.cache
def has_matrix_products() -> bool:
    """Whether the processor has Arm's `ummla`, which does twice the work of `udot`."""
    is_recent = binding.llvm_version_info >= (20,)  # LLVM 14 crashes on the inline assembly
    if sys.platform != "linux" or not is_recent or not has_byte_products():
        return False
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_HWCAP2)) & _HAS_I8MM)


def _by_registers(builder: Any, apply: Callable[..., Any], totals: Any, *words: Any) -> Any:
    """Apply one of Arm's instructions on words and bytes, to four lanes at a time."""
    parts = []
    for start in range(0, LANES, 4):
        own, *others = (_lanes(builder, each, range(start, start + 4)) for each in (totals, *words))
        parts.append(apply(own, *(builder.bitcast(value, vector_of(_I8)) for value in others)))
    low, high = (_lanes(builder, parts[n], range(8), parts[n + 1]) for n in (0, 2))
    return _lanes(builder, low, range(LANES), high)


def _lanes(builder: Any, first: Any, chosen: Sequence[int], second: Any = None) -> Any:
    """Some lanes of a vector, which a `second` may continue."""
    places = ir.Constant(ir.VectorType(_I32, len(chosen)), list(chosen))
    return builder.shuffle_vector(first, first if second is None else second, places)
