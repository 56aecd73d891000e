"""Instructions on lanes of 32-bit words, each of which holds four unsigned bytes.

A vector of totals holds the pairs of one row with 16 points. Under Arm's matrix instruction it
holds those of two rows with 8 points, as four registers of 2 by 2 pairs, and a step is two words.

x86-64 multiplies unsigned bytes with signed ones only, so there a row's own bytes are signed.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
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
_BYTES = ir.VectorType(_I8, 4 * LANES)
_HWCAP2, _HAS_I8MM = 26, 1 << 13  # in Linux's auxiliary vector
# LLVM ends the process on the name `ummla` where it misjudges the processor, so this spells the
# instruction's bits. Each register's number comes from a symbol that is named after it.
_UMMLA = "; ".join(f".set .Lnumber_v{n}, {n}" for n in range(32))
_UMMLA += "; .inst 0x6E80A400 | (.Lnumber_$3 << 16) | (.Lnumber_$2 << 5) | .Lnumber_$0"

# The rows of a vector. As with `Space`, numba types a tuple by its length.
Rows = tuple[int, ...]
ONE_ROW, TWO_ROWS = (0,), (0, 0)
SIGN_BITS = 0 if IS_ARM else 0x80808080 - 2**32  # flipping these takes 128 from each byte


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
    own = _load_words(builder, array, position, count)
    return _lanes(builder, own, [n % count for n in range(LANES)])


@instruction(lambda rows, array, position: WORDS)
def load_by_row(builder: Any, rows: Any, array: Any, position: Any) -> Any:
    """A word for each row, in the lanes of that row."""
    count = rows.type.count
    own = _load_words(builder, array, position, count)
    return _lanes(builder, own, [n // count % count for n in range(LANES)])


@instruction(lambda rows, array, position: WORDS)
def load_by_point(builder: Any, rows: Any, array: Any, position: Any) -> Any:
    """A word for each point, in the lanes of that point."""
    count = rows.type.count
    own = _load_words(builder, array, position, LANES // count)
    return _lanes(builder, own, [n // count**2 * count + n % count for n in range(LANES)])


def _load_words(builder: Any, array: Any, position: Any, count: int) -> Any:
    kind = ir.VectorType(_I32, count).as_pointer()
    return builder.load(builder.bitcast(builder.gep(array, [position]), kind), align=4)


@instruction(lambda words: types.int32)
def greatest_word(builder: Any, words: Any) -> Any:
    return call_llvm(builder, f"llvm.vector.reduce.smax.{suffix_of(words)}", _I32, words)


@instruction(lambda words: words)
def halved(builder: Any, words: Any) -> Any:
    """Rounded down."""
    return builder.ashr(words, ir.Constant(words.type, 1))


@instruction(lambda array, position: types.none)
def prefetch(builder: Any, array: Any, position: Any) -> None:
    """Start loading an element into the second cache."""
    address = builder.bitcast(builder.gep(array, [position]), _I8.as_pointer())
    call_llvm(builder, "llvm.prefetch.p0i8", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))


@instruction(lambda rows, array, position, stride, lanes: types.none)
def store_rows(builder: Any, rows: Any, array: Any, position: Any, stride: Any, lanes: Any) -> None:
    """Store each row's lanes side by side, and the rows `stride` apart."""
    count = rows.type.count
    for row in range(count):
        own = _lanes(builder, lanes, [n for n in range(LANES) if n // count % count == row])
        address = builder.gep(array, [builder.add(position, builder.mul(stride, stride.type(row)))])
        builder.store(own, builder.bitcast(address, own.type.as_pointer()), align=4)


@instruction(lambda rows, totals, own, theirs: totals)
def add_byte_products(builder: Any, rows: Any, totals: Any, own: Any, theirs: Any) -> Any:
    """Add to each lane of `totals` the dot product of its row's bytes and its point's."""
    name = "ummla" if rows.type.count == 2 else byte_instruction()
    width, emit = _PRODUCTS[name]
    parts = [
        emit(
            builder, *(_lanes(builder, each, range(n, n + width)) for each in (totals, own, theirs))
        )
        for n in range(0, LANES, width)
    ]
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [_lanes(builder, parts[n], both, parts[n + 1]) for n in range(0, len(parts), 2)]
    return parts[0]


def _ummla(builder: Any, totals: Any, *words: Any) -> Any:
    binding.initialize_native_asmparser()
    values = [totals, *(builder.bitcast(each, vector_of(_I8)) for each in words)]
    kind = ir.FunctionType(totals.type, [value.type for value in values])
    return builder.call(ir.InlineAsm(kind, _UMMLA, "=w,0,w,w"), values)


def _udot(builder: Any, totals: Any, *words: Any) -> Any:
    values = (builder.bitcast(each, vector_of(_I8)) for each in words)
    return call_llvm(builder, "llvm.aarch64.neon.udot.v4i32.v16i8", totals.type, totals, *values)


def _vpdpbusd(builder: Any, totals: Any, own: Any, theirs: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * totals.type.count}"  # AVX-VNNI has this name too
    return call_llvm(builder, name, totals.type, totals, theirs, own)


def _vpmaddwd(builder: Any, totals: Any, own: Any, theirs: Any) -> Any:
    """The even bytes and then the odd ones, widened to 16 bits so that no sum saturates."""
    halves = ir.VectorType(ir.IntType(16), 2 * totals.type.count)
    own, theirs = (builder.bitcast(words, halves) for words in (own, theirs))
    for up in (8, 0):
        a, b = (builder.shl(each, ir.Constant(halves, up)) for each in (own, theirs))
        a, b = builder.ashr(a, ir.Constant(halves, 8)), builder.lshr(b, ir.Constant(halves, 8))
        products = call_llvm(builder, "llvm.x86.avx2.pmadd.wd", totals.type, a, b)
        totals = builder.add(totals, products)
    return totals


def _plain_products(builder: Any, totals: Any, own: Any, theirs: Any) -> Any:
    down = ir.Constant(totals.type, 24)
    for up in range(0, 32, 8):
        a, b = (builder.shl(each, ir.Constant(totals.type, up)) for each in (own, theirs))
        a = builder.ashr(a, down) if SIGN_BITS else builder.lshr(a, down)
        totals = builder.add(totals, builder.mul(a, builder.lshr(b, down)))
    return totals


# For each instruction, the lanes of its register, and how to emit it.
_PRODUCTS: dict[str, tuple[int, Callable[..., Any]]] = {
    "ummla": (4, _ummla),
    "udot": (4, _udot),
    "vpdpbusd-512": (16, _vpdpbusd),
    "vpdpbusd": (8, _vpdpbusd),
    "vpmaddwd": (8, _vpmaddwd),
    "plain": (LANES, _plain_products),
}
_X86 = {"+avx512vnni": "vpdpbusd-512", "+avxvnni": "vpdpbusd", "+avx2": "vpmaddwd"}


@functools.cache
def byte_instruction() -> str:
    """The best that numba's target has for one row. LLVM omits `udot` from its list of features."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    if not IS_ARM:
        return next((name for flag, name in _X86.items() if flag in features.split(",")), "plain")
    probe = binding.parse_assembly("""
        declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
        define i32 @probe(<16 x i8> %bytes) {
            %words = zext <16 x i8> %bytes to <16 x i32>
            %squares = mul <16 x i32> %words, %words
            %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
            ret i32 %sum
        }""")
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    return "udot" if "udot" in machine.emit_assembly(probe) else "plain"


@functools.cache
def has_matrix_products() -> bool:
    """Whether the processor has Arm's `ummla`, which does twice the work of `udot`."""
    is_recent = binding.llvm_version_info >= (20,)  # LLVM 14 crashes on the inline assembly
    if sys.platform != "linux" or not is_recent or byte_instruction() != "udot":
        return False
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_HWCAP2)) & _HAS_I8MM)


def _lanes(builder: Any, first: Any, chosen: Sequence[int], second: Any = None) -> Any:
    """Some lanes of a vector, which a `second` may continue."""
    places = ir.Constant(ir.VectorType(_I32, len(chosen)), list(chosen))
    return builder.shuffle_vector(first, first if second is None else second, places)
