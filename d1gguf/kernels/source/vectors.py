"""The processor's vector register as a Numba type, and the instructions that the kernels use.

Memory is reached by address and never checked. Operators work lane by lane, and a scalar operand
stands for itself in every lane.
"""

import inspect
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import float32, int16, int32, int64, njit, types, uint8
from numba.core import cgutils
from numba.extending import lower_builtin, models, overload, register_model, type_callable

from ..targets import TARGETS

TARGET = TARGETS[os.environ["D1GGUF_COMPILING_FOR"]]
LANES = TARGET.lanes
VECTOR_BYTES = 4 * LANES
MOST_REGISTERS = 32

Lanes = Any
"""A vector, or in a kernel anything else that only Numba can type."""
_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
function = njit(**_OPTIONS)
inlined = njit(forceinline=True, **_OPTIONS)
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element, self.count = element, 8 * VECTOR_BYTES // element.bitwidth
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


class Emitter:
    """LLVM's builder, with the Numba types of the call that it is emitting."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.types = context, builder, signature.args
        self.result = context.get_value_type(signature.return_type)

    def pointer(self, address: Any, kind: Any) -> Any:
        return self.builder.inttoptr(address, kind.as_pointer())

    def load(self, address: Any, kind: Any) -> Any:
        return self.builder.load(self.pointer(address, kind), align=1)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        callee = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(callee, arguments)

    def shuffle(self, first: Any, second: Any, picks: Sequence[int]) -> Any:
        mask = ir.Constant(ir.VectorType(_I32, len(picks)), list(picks))
        return self.builder.shuffle_vector(first, second, mask)

    def spread(self, value: Any, kind: Any, vector: Vector) -> Any:
        """A vector as it is, or a scalar in every lane."""
        if isinstance(kind, Vector):
            return value
        scalar = self.context.cast(self.builder, value, kind, vector.element)
        one = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _I32(0))
        return self.shuffle(one, one, [0] * vector.count)


def instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function that emits LLVM code callable from kernels, without its first parameter.

    `result` is the Numba type that it returns, or a function from the arguments' types to that.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(*arguments: Any) -> Any:
            return result if isinstance(result, types.Type) else result(*arguments)

        parameters = list(inspect.signature(emit).parameters.values())[1:]
        typer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        type_callable(emit)(lambda _: typer)

        @lower_builtin(emit, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = emit(Emitter(context, builder, signature), *arguments)
            return context.get_dummy_value() if result is types.void else value

        return emit

    return decorate


def _vector_of(_: Any, element: Any) -> Vector:
    return Vector(element.instance_type)


def _like_first(first: Any, *_: Any) -> Any:
    return first


@instruction(_vector_of)
def load(emit: Emitter, address: int, element: Any) -> Lanes:
    return emit.load(address, emit.result)


@instruction(lambda _, kind: kind.instance_type)
def read(emit: Emitter, address: int, kind: Any) -> Any:
    """One scalar."""
    return emit.load(address, emit.result)


@instruction(
    lambda _, kind: types.NamedUniTuple(
        int64, len(kind.instance_class._fields), kind.instance_class
    )
)
def read_job(emit: Emitter, address: int, kind: Any) -> Any:
    return emit.load(address, emit.result)


@instruction(types.void)
def store(emit: Emitter, address: int, value: Any) -> None:
    emit.builder.store(value, emit.pointer(address, value.type), align=1)


@instruction(types.void)
def store_narrowed(emit: Emitter, address: int, value: Lanes, element: Any) -> None:
    """The low bits of each 32-bit lane."""
    kind = ir.VectorType(ir.IntType(emit.types[2].instance_type.bitwidth), LANES)
    emit.builder.store(emit.builder.trunc(value, kind), emit.pointer(address, kind), align=1)


@instruction(_vector_of)
def splat(emit: Emitter, value: Any, element: Any) -> Lanes:
    return emit.spread(value, emit.types[0], _vector_of(*emit.types))


@instruction(
    lambda value, element: (
        _vector_of(value, element) if isinstance(value, Vector) else element.instance_type
    )
)
def view(emit: Emitter, value: Any, element: Any) -> Any:
    """The same bits, as another type."""
    return emit.builder.bitcast(value, emit.result)


@instruction(lambda element: types.CPointer(_vector_of(None, element)))
def registers(emit: Emitter, element: Any) -> Lanes:
    """An array of vectors. Once its loops are unrolled, LLVM keeps it in registers."""
    return cgutils.alloca_once(emit.builder, emit.result.pointee, size=MOST_REGISTERS)


@instruction(Vector(float32))
def to_float(emit: Emitter, integers: Lanes) -> Lanes:
    return emit.builder.sitofp(integers, emit.result)


@instruction(Vector(int32))
def rounded(emit: Emitter, floats: Lanes) -> Lanes:
    if LANES == 8:
        return emit.call("x86.avx.cvt.ps2dq.256", emit.result, floats)
    every_lane, to_nearest = ir.IntType(16)(-1), _I32(4)
    zeros = emit.result(None)
    return emit.call(
        "x86.avx512.mask.cvtps2dq.512", emit.result, floats, zeros, every_lane, to_nearest
    )


@instruction(float32)
def square_root(emit: Emitter, value: Any) -> Any:
    return emit.call("sqrt.f32", emit.result, value)


_HALVES = ir.VectorType(ir.HalfType(), LANES)


@instruction(Vector(float32))
def load_halves(emit: Emitter, address: int) -> Lanes:
    return emit.builder.fpext(emit.load(address, _HALVES), emit.result)


@instruction(Vector(float32))
def low_halves(emit: Emitter, words: Lanes) -> Lanes:
    """The half float in the low 16 bits of each lane."""
    low = emit.builder.trunc(words, ir.VectorType(ir.IntType(16), LANES))
    return emit.builder.fpext(emit.builder.bitcast(low, _HALVES), emit.result)


def _picking(comparison: str) -> Any:
    @instruction(_like_first)
    def pick(emit: Emitter, first: Lanes, second: Any) -> Lanes:
        """A NaN in the first operand stays."""
        second = emit.spread(second, emit.types[1], emit.types[0])
        floats = emit.types[0].element == float32
        compare = emit.builder.fcmp_ordered if floats else emit.builder.icmp_signed
        return emit.builder.select(compare(comparison, second, first), second, first)

    return pick


maximum, minimum = _picking(">"), _picking("<")


def _reduction(name: str) -> Any:
    @instruction(int32)
    def reduce(emit: Emitter, integers: Lanes) -> int:
        return emit.call(f"vector.reduce.{name}.v{LANES}i32", _I32, integers)  # type: ignore[no-any-return]

    return reduce


largest, total = _reduction("smax"), _reduction("add")


@instruction(types.UniTuple(Vector(int32), 4))
def load_columns(emit: Emitter, address: int, stride: int) -> Lanes:
    """16 bytes from each of LANES rows, turned so that each row has a lane in four vectors."""
    builder = emit.builder

    def rows(first: int, count: int) -> Any:  # every fourth, side by side
        if count == 1:
            at = builder.add(address, builder.mul(stride, ir.IntType(64)(first)))
            return emit.load(at, ir.VectorType(_I32, 4))
        half = count // 2
        return emit.shuffle(rows(first, half), rows(first + 4 * half, half), range(4 * count))

    def interleave(a: Any, b: Any, pattern: Sequence[int]) -> Any:
        return emit.shuffle(a, b, [quad + pick for quad in range(0, LANES, 4) for pick in pattern])

    a, b, c, d = (rows(first, LANES // 4) for first in range(4))
    columns = []
    for i in (0, 2):
        pairs = [
            interleave(x, y, (i, LANES + i, i + 1, LANES + i + 1)) for x, y in ((a, b), (c, d))
        ]
        columns += [
            interleave(pairs[0], pairs[1], (j, j + 1, LANES + j, LANES + j + 1)) for j in (0, 2)
        ]
    return cgutils.pack_array(builder, columns)


def _x86(name: str, result: Any, *operands: Any) -> Any:
    """An instruction by its LLVM name. Its operands are viewed as vectors of these elements."""

    def emit_call(emit: Emitter, *values: Any) -> Any:
        kinds = (emit.context.get_value_type(Vector(element)) for element in operands)
        viewed = (emit.builder.bitcast(v, kind) for v, kind in zip(values, kinds, strict=True))
        return emit.call(f"x86.{name}", emit.result, *viewed)

    if len(operands) == 2:
        return instruction(Vector(result))(lambda emit, a, b: emit_call(emit, a, b))
    return instruction(Vector(result))(lambda emit, a, b, c: emit_call(emit, a, b, c))


# sums + the dot product of each lane's four bytes (unsigned, then signed) or two words
add_byte_dots = _x86(f"avx512.vpdpbusd.{32 * LANES}", int32, int32, uint8, uint8)
add_word_dots = _x86(f"avx512.vpdpwssd.{32 * LANES}", int32, int32, int16, int16)
# AVX2 has only their first halves, and the first of these saturates.
byte_pair_dots = _x86("avx2.pmadd.ub.sw", int16, uint8, uint8)
word_dots = _x86("avx2.pmadd.wd", int32, int16, int16)
with_signs_of = _x86("avx2.psign.b", uint8, uint8, uint8)


@instruction(_like_first)
def in_order(emit: Emitter, value: Lanes) -> Lanes:
    """The value itself. It keeps LLVM from regrouping sums, which overflows the registers."""
    return emit.builder.asm(ir.FunctionType(emit.result, [emit.result]), "", "=v,0", [value], True)


@instruction(types.void)
def prefetch(emit: Emitter, address: int) -> None:
    """Into the second-level cache. Any address is harmless."""
    line = emit.pointer(address, ir.IntType(8))
    emit.call("prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))


@instruction(int64)
def fetch_add(emit: Emitter, address: int, amount: int) -> Any:
    return emit.builder.atomic_rmw("add", emit.pointer(address, emit.result), amount, "seq_cst")


@instruction(int64)
def read_after_pause(emit: Emitter, address: int) -> Any:
    emit.call("x86.sse2.pause", ir.VoidType())
    return emit.builder.load_atomic(emit.pointer(address, emit.result), "acquire", 8)


def _define(symbol: Any, signed: str, unsigned: str = "", floating: str = "") -> None:
    @instruction(_like_first)
    def apply(emit: Emitter, first: Lanes, second: Any) -> Lanes:
        second = emit.spread(second, emit.types[1], emit.types[0])
        if (element := emit.types[0].element) == float32:  # "contract" allows fused multiply-adds
            return getattr(emit.builder, floating)(first, second, flags=["contract"])
        return getattr(emit.builder, signed if element.signed else unsigned or signed)(
            first, second
        )

    @overload(symbol, jit_options={"forceinline": True, **_OPTIONS})
    def _(first, second):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda first, second: apply(first, second)) if isinstance(first, Vector) else None


_define(operator.add, "add", floating="fadd")
_define(operator.sub, "sub", floating="fsub")
_define(operator.mul, "mul", floating="fmul")
_define(operator.truediv, "sdiv", "udiv", "fdiv")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.lshift, "shl")
_define(operator.rshift, "ashr", "lshr")
