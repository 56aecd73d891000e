"""A value of 16 numbers that numba keeps in vector registers.

The search works on a whole leaf at once. Explicit vector instructions give the same tight code on
x86-64 and Arm, whereas the auto-vectoriser would need the column count and k at compile time.
Arithmetic is plain IEEE float64: nothing is fused or reordered. A *mask* has one bit per lane.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, vector_of(element))


_FLOATS, SINGLES = _Lanes(types.float64), _Lanes(types.float32)
WORDS, _SHORTS = _Lanes(types.int32), _Lanes(types.int16)


def vector_of(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def instruction(result_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function for compiled code.

    `result_type` maps the argument types to the result's. An array arrives as its data pointer.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *values)

        @functools.wraps(emit)  # numba reads the parameters from `emit`
        def typed(_: Any, *kinds: Any) -> Any:
            return result_type(*kinds)(*kinds), generate

        return intrinsic(typed)

    return define


def _address(builder: Any, data: Any, position: Any) -> Any:
    return builder.bitcast(builder.gep(data, [position]), vector_of(data.type.pointee).as_pointer())


def call_llvm(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), values, **options
    )


def _spread(builder: Any, value: Any) -> Any:
    empty = ir.Constant(vector_of(value.type), None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(vector_of(_I32), None))


def _is_integer(value: Any) -> bool:
    return isinstance(getattr(value.type, "element", None), ir.IntType)


def _flags(builder: Any, relation: str, a: Any, b: Any) -> Any:
    return (builder.icmp_signed if _is_integer(a) else builder.fcmp_ordered)(relation, a, b)


def _compare(builder: Any, relation: str, a: Any, b: Any) -> Any:
    flags, word = _flags(builder, relation, a, b), ir.IntType(LANES)
    if not IS_ARM:
        return builder.zext(builder.bitcast(flags, word), _I64)
    # Arm cannot cast flags to a mask in one instruction, and this sum beats LLVM's code for it.
    bits = ir.Constant(vector_of(word), [1 << lane for lane in range(LANES)])
    bits = builder.select(flags, bits, ir.Constant(bits.type, None))
    return builder.zext(
        call_llvm(builder, f"llvm.vector.reduce.add.{suffix_of(bits)}", word, bits), _I64
    )


def _reduce(builder: Any, name: str, lanes: Any) -> Any:
    name = f"llvm.vector.reduce.f{name}.v{LANES}f64"
    return call_llvm(builder, name, ir.DoubleType(), lanes, fastmath=("nnan", "nsz"))


def _extreme(builder: Any, name: str, a: Any, b: Any) -> Any:
    if _is_integer(a):
        return call_llvm(builder, f"llvm.s{name}.{suffix_of(a)}", a.type, a, b)
    return call_llvm(
        builder, f"llvm.{name}num.{suffix_of(a)}", a.type, a, b, fastmath=("nnan", "nsz")
    )


def suffix_of(value: Any) -> str:
    """Return the value's type as the names of LLVM's intrinsics spell it, such as v16f64."""
    if isinstance(value.type, ir.VectorType):
        return f"v{value.type.count}{value.type.element.intrinsic_name}"
    return value.type.intrinsic_name


@instruction(lambda array, position: _Lanes(array.dtype))
def load(builder: Any, array: Any, position: Any) -> Any:
    """Load 16 elements of a C-ordered array, starting at the flat index `position`."""
    return builder.load(_address(builder, array, position), align=4)


@instruction(lambda array, position, lanes: types.none)
def store(builder: Any, array: Any, position: Any, lanes: Any) -> None:
    builder.store(lanes, _address(builder, array, position), align=4)


@instruction(_Lanes)
def splat(builder: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _spread(builder, value)


@instruction(lambda a, b: a)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    """The minimum of lanes or floats. Unlike `min` it assumes no NaN, so it is one instruction."""
    return _extreme(builder, "min", a, b)


@instruction(lambda a, b: a)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return _extreme(builder, "max", a, b)


@instruction(lambda a: a)
def absolute(builder: Any, a: Any) -> Any:
    return call_llvm(builder, f"llvm.fabs.{suffix_of(a)}", a.type, a)


@instruction(lambda a, b: types.int64)
def at_most(builder: Any, a: Any, b: Any) -> Any:
    """The mask of the lanes where a <= b."""
    return _compare(builder, "<=", a, b)


@instruction(lambda a, b: types.boolean)
def all_at_most(builder: Any, a: Any, b: Any) -> Any:
    flags = _flags(builder, "<=", a, b)
    return call_llvm(builder, f"llvm.vector.reduce.and.v{LANES}i1", ir.IntType(1), flags)


@instruction(lambda a, b: types.int64)
def equal(builder: Any, a: Any, b: Any) -> Any:
    return _compare(builder, "==", a, b)


@instruction(lambda lanes: types.float64)
def least(builder: Any, lanes: Any) -> Any:
    return _reduce(builder, "min", lanes)


@instruction(lambda lanes: types.float64)
def greatest(builder: Any, lanes: Any) -> Any:
    return _reduce(builder, "max", lanes)


@instruction(lambda bits, a, b: bits)
def shift_in_at_most(builder: Any, bits: Any, a: Any, b: Any) -> Any:
    """Shift each lane of `bits` left by one, and set its low bit where the keys have a <= b."""
    return builder.add(
        builder.add(bits, bits), builder.zext(_flags(builder, "<=", a, b), bits.type)
    )


@instruction(lambda counts, a, b: counts)
def count_at_most(builder: Any, counts: Any, a: Any, b: Any) -> Any:
    """Add 1 to each lane of `counts` where a <= b."""
    return builder.add(counts, builder.zext(_flags(builder, "<=", a, b), counts.type))


@instruction(lambda a, b, chosen, other: chosen)
def where_at_most(builder: Any, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes where a <= b, and `other` in the rest."""
    return builder.select(_flags(builder, "<=", a, b), chosen, other)


@instruction(lambda lanes: lanes)
def halved(builder: Any, lanes: Any) -> Any:
    return builder.ashr(lanes, ir.Constant(lanes.type, 1))


@instruction(lambda words, bits: _SHORTS)
def to_shorts(builder: Any, words: Any, bits: Any) -> Any:
    """Drop the low `bits` of each word, and clip the rest to 16 bits."""
    words = builder.ashr(words, _spread(builder, builder.trunc(bits, _I32)))
    words = _extreme(builder, "max", words, ir.Constant(words.type, -(2**15)))
    words = _extreme(builder, "min", words, ir.Constant(words.type, 2**15 - 1))
    return builder.trunc(words, vector_of(_I16))


@instruction(lambda lower, upper: WORDS)
def pair_shorts(builder: Any, lower: Any, upper: Any) -> Any:
    """The words with these halves."""
    lower, upper = (builder.zext(half, vector_of(_I32)) for half in (lower, upper))
    return builder.or_(lower, builder.shl(upper, ir.Constant(upper.type, 16)))


@instruction(lambda shorts: WORDS)
def to_words(builder: Any, shorts: Any) -> Any:
    return builder.sext(shorts, vector_of(_I32))


@instruction(lambda squares: WORDS)
def to_keys(builder: Any, squares: Any) -> Any:
    """Return *keys*, the high 32 bits of non-negative floats. They may tie, but keep the order."""
    bits = builder.bitcast(squares, vector_of(_I64))
    return builder.trunc(builder.lshr(bits, ir.Constant(bits.type, 32)), vector_of(_I32))


@instruction(lambda keys: types.float64)
def greatest_of_keys(builder: Any, keys: Any) -> Any:
    """The largest float that has any of these keys."""
    key = call_llvm(builder, f"llvm.vector.reduce.smax.{suffix_of(keys)}", _I32, keys)
    high = builder.shl(builder.zext(key, _I64), _I64(32))
    return builder.bitcast(builder.or_(high, _I64(2**32 - 1)), ir.DoubleType())


@instruction(lambda mask: types.int64)
def first_lane(builder: Any, mask: Any) -> Any:
    """The lowest lane of a mask that is not empty."""
    return builder.cttz(mask, ir.IntType(1)(1))


@instruction(lambda mask: mask)
def without_first(builder: Any, mask: Any) -> Any:
    """Clear a mask's lowest set bit. In numba, `mask - 1` could overflow, which is undefined."""
    return builder.and_(mask, builder.sub(mask, _I64(1)))


@instruction(lambda mask: types.int64)
def lane_count(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


def _define_operator(function: Any) -> None:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        prefix = "" if _is_integer(values[0]) else "f"
        return getattr(builder, prefix + function.__name__)(*values)

    type_callable(function)(lambda _: lambda a, b: a if a == b and isinstance(a, _Lanes) else None)
    lower_builtin(function, _Lanes, _Lanes)(generate)


for _function in (operator.add, operator.sub, operator.mul):
    _define_operator(_function)
