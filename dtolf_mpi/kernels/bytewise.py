"""Instructions on lanes of 32-bit words, each of which holds four unsigned bytes."""

import functools
from typing import Any

from llvmlite import binding, ir
from numba.core.registry import cpu_target

from dtolf_mpi.kernels.lanes import (
    IS_ARM,
    LANES,
    SINGLES,
    call_llvm,
    instruction,
    suffix_of,
    vector_of,
)

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_BYTES = ir.VectorType(_I8, 4 * LANES)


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


@instruction(lambda totals, a, b: totals)
def add_byte_products(builder: Any, totals: Any, a: Any, b: Any) -> Any:
    """Add to each lane of `totals` the dot product of that lane's four bytes in `a` and in `b`."""
    if has_byte_products():
        return _by_registers(builder, "llvm.aarch64.neon.udot.v4i32.v16i8", totals, a, b)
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


def _by_registers(builder: Any, name: str, totals: Any, *words: Any) -> Any:
    """Apply one of Arm's instructions on words and bytes, to four lanes at a time."""

    def lanes(first: Any, second: Any, start: int, count: int) -> Any:
        chosen = ir.Constant(ir.VectorType(_I32, count), list(range(start, start + count)))
        return builder.shuffle_vector(first, second, chosen)

    parts = []
    for start in range(0, LANES, 4):
        own, *others = (lanes(value, value, start, 4) for value in (totals, *words))
        as_bytes = (builder.bitcast(value, vector_of(_I8)) for value in others)
        parts.append(call_llvm(builder, name, own.type, own, *as_bytes))
    return lanes(lanes(parts[0], parts[1], 0, 8), lanes(parts[2], parts[3], 0, 8), 0, LANES)
