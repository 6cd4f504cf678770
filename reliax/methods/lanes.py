"""A block's 64 running sums as one value, which numba keeps in vector registers.

A plain loop over an array would load and store the sums for every field. LLVM maps these portable
vectors to whatever the processor has. Numba's cache watches only neighbour_kernel.py, so a change
here takes effect only with a change there.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

WIDTH = 64
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_ZEROS = ir.Constant(_VECTOR, None)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _Lanes()
Lowered = tuple[Any, Callable[..., Any]]
# Callers leave out the first argument, which mypy could not know.
intrinsic: Callable[[Callable[..., Lowered]], Any] = extending.intrinsic


@intrinsic
def load(_: Any, array: Any, row: Any) -> Lowered:
    """A row of a contiguous (rows, WIDTH) float32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_address(context, builder, array, *values), typ=_VECTOR, align=4)

    return _LANES(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, lanes: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row_address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _LANES), emit


@intrinsic
def spread(_: Any, number: Any) -> Lowered:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(builder, values[0])

    return _LANES(types.float32), emit


@intrinsic
def add_square(_: Any, sums: Any, left: Any, right: Any) -> Lowered:
    """sums + (left − right)²"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _add_square(builder, *values)

    return _LANES(_LANES, _LANES, _LANES), emit


@intrinsic
def add_squares(_: Any, sums: Any, array: Any, row: Any, numbers: Any, place: Any, count: Any) -> Lowered:
    """sums + Σ (array[row + i] − numbers.flat[place + i])², for i under `count`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = cgutils.alloca_once_value(builder, values[0])
        data = context.make_array(numbers)(context, builder, values[3]).data
        with cgutils.for_range(builder, values[5]) as loop:
            address = _row_address(context, builder, array, values[1], builder.add(values[2], loop.index))
            number = builder.load(builder.gep(data, [builder.add(values[4], loop.index)]))
            lanes = builder.load(address, typ=_VECTOR, align=4)
            # In this order the load folds into the subtraction, which spares a register.
            builder.store(_add_square(builder, builder.load(total), _spread(builder, number), lanes), total)
            body = builder.block
        _forbid_unrolling(builder.module, body.terminator)
        return builder.load(total)

    return _LANES(_LANES, array, types.intp, numbers, types.intp, types.intp), emit


@intrinsic
def cost_of_unequal(_: Any, array: Any, row: Any, codes: Any, place: Any, count: Any, cost: Any) -> Lowered:
    """cost × how many i under `count` have array[row + i] ≠ codes.flat[place + i].

    Both arrays have one unsigned type, which also holds the count. Bytes go four times as fast as floats.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(array.dtype), WIDTH)
        total = cgutils.alloca_once_value(builder, ir.Constant(kind, None))
        data = context.make_array(codes)(context, builder, values[2]).data
        with cgutils.for_range(builder, values[4]) as loop:
            address = _row_address(context, builder, array, values[0], builder.add(values[1], loop.index))
            code = builder.load(builder.gep(data, [builder.add(values[3], loop.index)]))
            unequal = builder.icmp_unsigned(
                "!=", builder.load(address, typ=kind, align=1), _spread(builder, code)
            )
            builder.store(builder.add(builder.load(total), builder.zext(unequal, kind)), total)
            body = builder.block
        _forbid_unrolling(builder.module, body.terminator)
        return builder.fmul(builder.uitofp(builder.load(total), _VECTOR), values[5])

    return _LANES(array, types.intp, codes, types.intp, types.intp, _LANES), emit


@intrinsic
def add_if_unequal(_: Any, sums: Any, left: Any, right: Any, cost: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unequal = builder.fcmp_unordered("!=", values[1], values[2])
        return builder.fadd(values[0], builder.select(unequal, values[3], _ZEROS))

    return _LANES(_LANES, _LANES, _LANES, _LANES), emit


@intrinsic
def clamp(_: Any, lanes: Any, lower: Any, upper: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        raised = builder.select(builder.fcmp_ordered(">", values[0], values[1]), values[0], values[1])
        return builder.select(builder.fcmp_ordered("<", raised, values[2]), raised, values[2])

    return _LANES(_LANES, _LANES, _LANES), emit


@intrinsic
def at_most(_: Any, left: Any, right: Any) -> Lowered:
    """A bit for each lane, set where left ≤ right."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered("<=", *values), ir.IntType(WIDTH))

    return types.int64(_LANES, _LANES), emit


def _row_address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    lanes = ir.VectorType(context.get_value_type(kind.dtype), WIDTH)
    return builder.bitcast(builder.gep(data, [builder.mul(row, row.type(WIDTH))]), lanes.as_pointer())


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(
        ir.Constant(ir.VectorType(number.type, WIDTH), None), number, ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def _add_square(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    gap, kind = builder.fsub(left, right), ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32")
    return builder.call(multiply_add, [gap, gap, sums])


def _forbid_unrolling(module: Any, back_branch: Any) -> None:
    """Two rounds at once need more registers than AVX2 has."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    # LLVM knows a loop's hints by a node that refers to itself.
    loop.operands = (loop, hint)
    back_branch.set_metadata("llvm.loop", loop)
