"""How the kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., object])

CACHE_LINE_BYTES = 64
VECTOR_BYTES = 32
VECTOR_STEPS = (1, 2, 3, 4, 6, 8)


def kernel(function: F) -> F:
    """Compile on first use, cache on disk if possible, and run without the GIL.

    Kernels allocate nothing, so they go without reference counts, which would otherwise be
    atomic operations on each slice in the inner loops.
    """
    options = {"nogil": True, "error_model": "numpy", "_nrt": False}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # numba has no writable cache directory, so each process compiles
        return cast(F, numba.njit(**options)(function))


def _same_type(_: Any, array: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[1], value, array.dtype)

    return array.dtype(array, value), emit


same_type = intrinsic(_same_type)
"""`value`, cut down to the type of `array`'s items."""


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [index]), cgutils.voidptr_t)


def _prefetch(builder: Any, address: Any) -> None:
    """Start loading it into the cache. Any address will do."""
    kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read, to_second_level, data = map(cgutils.int32_t, (0, 2, 1))
    builder.call(function, [address, read, to_second_level, data])


def _deal_vectors(
    _: Any, source: Any, at: Any, step: Any, parts: Any, out: Any, to: Any, apart: Any, ahead: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source_value, at, step, parts, out_value, to, apart, ahead = args
        start, end = (
            _address(context, builder, source, source_value, at),
            builder.append_basic_block(),
        )
        cases = builder.switch(step, end)
        for n in VECTOR_STEPS:
            cases.add_case(n, block := builder.append_basic_block())
            builder.position_at_end(block)
            for offset in range(0, n * VECTOR_BYTES, CACHE_LINE_BYTES):
                _prefetch(builder, builder.gep(start, [builder.add(ahead, ahead.type(offset))]))
            wide = ir.VectorType(cgutils.int8_t, n * VECTOR_BYTES)
            loaded = builder.load(builder.bitcast(start, wide.as_pointer()), align=1)
            for part in range(n):
                places = ir.VectorType(cgutils.int32_t, VECTOR_BYTES)([*range(part, wide.count, n)])
                picked = builder.shuffle_vector(loaded, loaded, places)
                index = builder.add(to, builder.mul(apart, apart.type(part)))
                target = _address(context, builder, out, out_value, index)
                builder.store(picked, builder.bitcast(target, picked.type.as_pointer()), align=1)
                more = builder.icmp_signed(">", parts, parts.type(part + 1))
                builder.cbranch(more, block := builder.append_basic_block(), end)
                builder.position_at_end(block)
            builder.branch(end)
        builder.position_at_end(end)

    whole = numba.int64
    return numba.void(source, whole, whole, whole, out, whole, whole, whole), emit


deal_vectors = intrinsic(_deal_vectors)
"""Of `step * VECTOR_BYTES` bytes at `at`, put `[i::step]` at `to + i * apart`, for `i < parts`.

It prefetches as many bytes `ahead` of them. `step` is one of `VECTOR_STEPS`. The compiler's own
loops are slow to start on short rows.
"""


def _copy_bytes(_: Any, source: Any, target: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, end = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, end, start, args[2], 1)

    return numba.void(numba.intp, numba.intp, numba.intp), emit


copy_bytes = intrinsic(_copy_bytes)
"""Copy `count` bytes from one address to another."""


def c_caller(signature: Any) -> Any:
    """Lets a kernel call the C function at an address, which may change from run to run.

    The result takes that address and a tuple of the arguments, all as integers.
    """

    def call(_: Any, address: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            result, *kinds = map(context.get_value_type, (signature.return_type, *signature.args))
            function = builder.inttoptr(args[0], ir.FunctionType(result, kinds).as_pointer())
            given = zip(
                cgutils.unpack_tuple(builder, args[1]), arguments, signature.args, strict=True
            )
            return builder.call(function, [context.cast(builder, *each) for each in given])

        return signature.return_type(numba.intp, arguments), emit

    return intrinsic(call)
