"""Explicit SIMD for the Numba kernels, and the one place where their options are set.

A *pack* is the last axis of an array held in vector registers: one value for each of several
independent segments, clips or models. Packs take `+ - * /` with each other and with scalars.
LLVM's own vectoriser will not keep such values in registers across an inner loop.
"""

import hashlib
import math
import operator
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_jitable, register_model

PROCESSOR = cpu_target.target_context.codegen().magic_tuple()  # what Numba keys its cache on
_IMPORT = re.compile(r"from (pdfproj_dist[\w.]*) import (\([^)]*\)|.*)")


def kernel(function: Callable) -> Any:
    """Compiled, cached on disk, and free of the GIL."""
    # Numba names its cache files after the function. It notices no change to what is inlined from
    # other files, and unlike processors that compile at once can each take the other's file.
    function.__qualname__ += f"_{_cache_key(Path(function.__code__.co_filename))}"
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


@cache
def _cache_key(file: Path) -> str:
    """Hash the processor, a source file, and all that it imports from this package at any depth."""
    sources, pending = {}, [file]
    while pending:
        if (path := pending.pop()) not in sources:
            sources[path], imported = _read_module(path)
            pending += imported
    return hashlib.sha256(repr((PROCESSOR, sorted(sources.values()))).encode()).hexdigest()[:12]


@cache
def _read_module(file: Path) -> tuple[bytes, list[Path]]:
    """Return a source file's hash, and the modules of this package that it imports."""
    source, root = file.read_text(encoding="utf-8"), Path(__file__).parents[1]
    imported = (
        root.joinpath(*dotted.split(".")).with_suffix(".py")
        for module, names in _IMPORT.findall(source)
        for dotted in (module, *(f"{module}.{name}" for name in re.findall(r"\w+", names)))
    )
    return hashlib.sha256(source.encode()).digest(), [path for path in imported if path.is_file()]


intrinsic: Any = numba.extending.intrinsic  # its stubs count the typing context as an argument
# A part of a kernel. It allocates nothing, so it counts no references.
inlined: Any = numba.njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]

# Two registers a pack hide the latency of a multiply-add.
_PACK_BYTES = 128 if "+avx512f" in PROCESSOR[2] else 64
FLOAT_LANES = _PACK_BYTES // 4
DOUBLE_LANES = _PACK_BYTES // 8


class Pack(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = _PACK_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Pack({dtype}, {self.lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        element = manager.lookup(pack.dtype).get_value_type()
        super().__init__(manager, pack, ir.VectorType(element, pack.lanes))


@register_jitable
def packs(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros of `shape` with a last axis of lanes, aligned so that no load spans two cache lines."""
    itemsize = np.empty(0, dtype).itemsize
    lanes = _PACK_BYTES // itemsize
    size = lanes
    for extent in shape:
        size *= extent
    raw = np.zeros(size + lanes, dtype)
    first = (-np.int64(raw.ctypes.data) % 64) // itemsize
    return raw[first : first + size].reshape((*shape, lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    pointer = context.get_value_type(Pack(array_type.dtype)).as_pointer()
    if array_type.ndim == 1:
        return builder.bitcast(builder.gep(array.data, [args[1]]), pointer)
    if isinstance(index_type, types.BaseTuple):
        indices = zip(cgutils.unpack_tuple(builder, args[1]), signature.args[1], strict=True)
    else:
        indices = zip([args[1]], [index_type], strict=True)
    offset = context.get_constant(types.intp, 0)
    extents = cgutils.unpack_tuple(builder, array.shape)[:-1]
    for extent, (index, kind) in zip(extents, indices, strict=True):
        index = context.cast(builder, index, kind, types.intp)
        offset = builder.add(builder.mul(offset, extent), index)
    return builder.gep(builder.bitcast(array.data, pointer), [offset])


def _as_pack(context: Any, builder: Any, value: Any, kind: Any, pack: Pack) -> Any:
    if isinstance(kind, Pack):
        return value
    vector = context.get_value_type(pack)
    scalar = context.cast(builder, value, kind, pack.dtype)
    first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), pack.lanes)(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as a pack, for an array from `packs`. A flat one takes any index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return Pack(array.dtype)(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, for a pack or a scalar."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pack = _as_pack(context, builder, args[2], signature.args[2], Pack(array.dtype))
        builder.store(pack, _address(context, builder, signature, args), align=4)

    return types.none(array, index, value), generate


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """A pack of `array`'s type with `value` in every lane."""
    pack = Pack(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_pack(context, builder, args[1], signature.args[1], pack)

    return pack(array, value), generate


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of two operands, of which one may be a scalar."""

    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        pack = left if isinstance(left, Pack) else right

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = zip(args, signature.args, strict=True)
            return emit(builder, *(_as_pack(context, builder, *each, pack) for each in operands))

        return pack(left, right), generate

    return function


def _register(instruction: str, *operators: Any) -> None:
    function = _lanewise(lambda b, x, y: getattr(b, instruction)(x, y, flags=("contract",)))

    def choose(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return function(left, right)

        return apply if isinstance(left, Pack) or isinstance(right, Pack) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(choose)


_register("fadd", operator.add, operator.iadd)
_register("fsub", operator.sub, operator.isub)
_register("fmul", operator.mul, operator.imul)
_register("fdiv", operator.truediv, operator.itruediv)

maximum = _lanewise(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
minimum = _lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
# 1 in the lanes where left > right, and 0 elsewhere.
exceeds = _lanewise(lambda b, x, y: b.uitofp(b.fcmp_ordered(">", x, y), x.type))


@intrinsic
def total(_: Any, pack: Any) -> Any:
    """The sum over lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while (half := vector.type.count // 2) > 0:
            mask = ir.VectorType(ir.IntType(32), half)
            low = builder.shuffle_vector(vector, vector, mask(list(range(half))))
            high = builder.shuffle_vector(vector, vector, mask(list(range(half, 2 * half))))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return pack.dtype(pack), generate


@intrinsic
def transpose(_: Any, square: Any) -> Any:
    """Transpose (lanes, lanes) in place, by interleaving its halves log2(lanes) times."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = context.get_value_type(Pack(square.dtype))
        lanes, half = vector.count, vector.count // 2
        data = context.make_array(square)(context, builder, args[0]).data
        first = builder.bitcast(data, vector.as_pointer())
        places = [builder.gep(first, [ir.IntType(32)(i)]) for i in range(lanes)]
        masks = [
            ir.VectorType(ir.IntType(32), lanes)(
                [i // 2 + i % 2 * lanes + at for i in range(lanes)]
            )
            for at in (0, half)
        ]
        rows = [builder.load(place, align=4) for place in places]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=4)

    return types.none(square), generate


def _bit_layout(pack: Pack) -> tuple[Any, Callable[[int], Any], int, int]:
    info = np.finfo(pack.dtype.name)
    integers = ir.VectorType(ir.IntType(pack.dtype.bitwidth), pack.lanes)
    return integers, lambda value: integers([value] * pack.lanes), info.nmant, info.maxexp - 1


@intrinsic
def _power_of_two(_: Any, whole: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers, constant, mantissa_bits, bias = _bit_layout(whole)
        biased = builder.add(builder.fptosi(args[0], integers), constant(bias))
        return builder.bitcast(builder.shl(biased, constant(mantissa_bits)), args[0].type)

    return whole(whole), generate


@intrinsic
def _floor_log2(_: Any, positive: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers, constant, mantissa_bits, bias = _bit_layout(positive)
        biased = builder.lshr(builder.bitcast(args[0], integers), constant(mantissa_bits))
        return builder.sitofp(builder.sub(biased, constant(bias)), args[0].type)

    return positive(positive), generate


_LOG_2 = math.log(2)
_ROUNDER = 1.5 * 2**23  # adding and subtracting it rounds a float32 to a whole number


@inlined
def exp(x: Any) -> Any:
    """exp of a float32 pack in [-80, 80], good to about 1e-6."""
    whole = (x * (1 / _LOG_2) + _ROUNDER) - _ROUNDER
    r = x - whole * _LOG_2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(whole)


@inlined
def log(x: Any) -> Any:
    """log of a positive pack, good to about 1e-12 in float64."""
    exponent = _floor_log2(x * math.sqrt(2))
    mantissa = x * _power_of_two(0 - exponent)
    s = (mantissa - 1) / (mantissa + 1)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return exponent * _LOG_2 + s * series
