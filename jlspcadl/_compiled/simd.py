"""Explicit SIMD vectors for Numba kernels, and the decorators that compile the kernels.

Maintainer's note
-----------------
**Why this module generates LLVM IR.** The inner loop of OMP and SBL sums a few rows of a Gram matrix and
takes the argmax of the sum. LLVM auto-vectorizes neither a sum across indirectly indexed rows nor an argmax,
and Numba has no vector type. `SimdVector` adds one: `VECTOR_BYTES` of floats (64 float32 or 32 float64 lanes)
represented as an LLVM vector. LLVM splits it into the registers that the CPU has, so no code here is specific
to an instruction set. The type exists only in compiled code, so `NUMBA_DISABLE_JIT=1` does not work.

**How an intrinsic is built.** Numba calls an `@intrinsic` function during type inference. Its first argument
is the typing context, and the others are the Numba *types* of the call's arguments. It returns:

1. a signature, written `return_type(*argument_types)`;
2. a function `generate(context, builder, signature, values)`, which Numba calls during lowering. `values` are
   the arguments as LLVM values. It emits instructions through the llvmlite `builder`, and returns the result.

`store` is a short example. For a lane-wise operation, pass an emitter to `_build_elementwise`, which
broadcasts scalar operands; see `select_greater`. `_register_operator` does the same for `+ - * /`. Rebind
with `a = a + b`, because the augmented operators are not registered.

**Internals used.** Recheck these when upgrading Numba or llvmlite:

- `numba.extending`: `intrinsic`, `register_model`, `models.PrimitiveModel`, `type_callable`, `lower_builtin`.
- `numba.core.cgutils`: `false_bit`, `get_item_pointer`, `get_or_insert_function`, `int32_t`, `voidptr_t`.
- The target context: `make_array`, `cast`, `get_value_type`, `get_constant`, `enable_boundscheck`.
- The private `global_compiler_lock._lock`, which must be held during a fork.
- The `njit` options `forceinline`, `no_cpython_wrapper` and `no_cfunc_wrapper`; the dispatcher's
  `enable_caching`; and the fact that Numba names a cache file after the function's `__qualname__`.
- `llvmlite.ir`: `VectorType`, `Constant`, `FunctionType` and the `IRBuilder` methods.
- The LLVM intrinsics `llvm.prefetch.p0`, `llvm.fabs.*` and `llvm.vector.reduce.{fmax,fadd}.*`, by name.

**Memory safety.** `load` and `store` access a whole vector, and check bounds only under
`NUMBA_BOUNDSCHECK=1`. Every matrix passed to them must have contiguous rows whose length is a multiple of the
lane count: create it with `allocate_padded`, `copy_padded` or `allocate_workspace`.

**How to check a change.**

1. `pytest tests/sparse tests/features` compares the kernels with scikit-learn and NumPy references.
2. `pytest tests/_compiled` runs them on extreme values with bounds checks, and tests cache invalidation.
3. `pytest tests/stages/test_versions.py` detects changed results. The kernels use `fastmath`, so even
   reordering statements can change the rounding.
4. `python benchmarks/kernels.py` measures speed. To see the generated code, set `NUMBA_CACHE_DIR` to an empty
   directory, call the kernel, and print `kernel.inspect_llvm()` or `kernel.inspect_asm()`.

Any edit to a file in this package changes `_SOURCE_CHECKSUM`, so every kernel is compiled again.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core.cgutils import false_bit, get_item_pointer, get_or_insert_function, int32_t, voidptr_t
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike

from jlspcadl._core.forking import hold_during_fork

VECTOR_BYTES = 256
CACHE_LINE_BYTES = 64
PREFETCH_DISTANCE = 512  # Elements between a prefetch and the load that uses it.
NO_MAXIMUM = (-1.0, 0)  # The initial state of `update_maximum`, for non-negative values.
_FASTMATH = ("fast",)
_SOURCE_CHECKSUM = crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

# The decorators are typed loosely, because compiled functions take Numba types, not Python types.
intrinsic: Callable[..., Any] = extending.intrinsic
# Unused wrappers would account for much of the compilation time.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
compile_inline: Callable[..., Any] = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)  # type: ignore[call-overload]
hold_during_fork(global_compiler_lock._lock)


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` lazily, with a disk cache. The compiled function releases the GIL."""
    # Numba's cache ignores changes to imported modules, so put their checksum in the cache file's name.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    dispatcher: Any = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Without a writable cache directory, each process compiles the kernel.
        dispatcher.enable_caching()
    return dispatcher


class SimdVector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"SimdVector({dtype})")


@extending.register_model(SimdVector)
class _SimdVectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.count))


def allocate_padded(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialized, cache-aligned array whose last axis is zero-padded to whole vectors."""
    itemsize = np.dtype(dtype).itemsize
    padded_shape = (*shape[:-1], shape[-1] + -shape[-1] % (VECTOR_BYTES // itemsize))
    buffer = np.empty(math.prod(padded_shape) * itemsize + CACHE_LINE_BYTES, np.uint8)
    matrix = np.ndarray(padded_shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)
    matrix[..., shape[-1] :] = 0
    return matrix


def copy_padded(rows: np.ndarray) -> np.ndarray:
    matrix = allocate_padded(rows.shape, rows.dtype)
    matrix[..., : rows.shape[-1]] = rows
    return matrix


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVector) -> Any:
    """Copy a scalar into every lane. Return a vector unchanged."""
    if isinstance(value_type, SimdVector):
        return value
    undefined = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    zero_mask = ir.Constant(ir.VectorType(int32_t, vector_type.count), None)
    return builder.shuffle_vector(builder.insert_element(undefined, scalar, int32_t(0)), undefined, zero_mask)


def _build_elementwise(emit: Callable[..., Any], *operand_types: Any) -> tuple[Any, Callable[..., Any]]:
    """Return the signature and code generator of `emit(builder, *vectors)`. Scalars are broadcast."""
    vector_type = next(operand for operand in operand_types if isinstance(operand, SimdVector))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        operands = zip(values, operand_types, strict=True)
        return emit(builder, *(_broadcast(context, builder, *operand, vector_type) for operand in operands))

    return vector_type(*operand_types), generate


def _get_pointer(context: Any, builder: Any, signature: Any, values: Any, check_bounds: bool = True) -> Any:
    """Emit a vector pointer to `matrix[row, column]`, which are the first three of `values`."""
    matrix_type = signature.args[0]
    matrix = context.make_array(matrix_type)(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    if check_bounds and context.enable_boundscheck:
        for index in (column, builder.add(column, column.type(SimdVector(matrix_type.dtype).count - 1))):
            get_item_pointer(context, builder, matrix_type, matrix, [row, index], boundscheck=True)
    pointer = get_item_pointer(context, builder, matrix_type, matrix, [row, column])
    return builder.bitcast(pointer, context.get_value_type(SimdVector(matrix_type.dtype)).as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return the vector that starts at `matrix[row, column]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, values), align=1)

    return SimdVector(matrix.dtype)(matrix, row, column), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Write a vector, or a broadcast scalar, starting at `matrix[row, column]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _broadcast(context, builder, values[3], value, SimdVector(matrix.dtype))
        builder.store(vector, _get_pointer(context, builder, signature, values), align=1)

    return types.none(matrix, row, column, value), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Prefetch the cache lines that `load` would read. An address outside `matrix` is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.bitcast(_get_pointer(context, builder, signature, values, False), voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [voidptr_t, int32_t, int32_t, int32_t])
        function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for offset in range(0, VECTOR_BYTES, CACHE_LINE_BYTES):
            # The flags mean: read access, maximum temporal locality, data cache.
            builder.call(function, [builder.gep(start, [int32_t(offset)]), *map(int32_t, (0, 3, 1))])

    return types.none(matrix, row, column), generate


@intrinsic
def get_lane_indices(_: Any, matrix: Any) -> Any:
    """Return the vector (0, 1, 2, ...) in the dtype of `matrix`."""
    vector_type = SimdVector(matrix.dtype)
    indices = [float(index) for index in range(vector_type.count)]
    return vector_type(matrix), lambda context, *_: ir.Constant(context.get_value_type(vector_type), indices)


@intrinsic
def get_lane_count(_: Any, matrix: Any) -> Any:
    count = SimdVector(matrix.dtype).count
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def select_greater(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where(a > b, if_true, if_false)`."""

    def emit(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b, flags=_FASTMATH), if_true, if_false)

    return _build_elementwise(emit, a, b, if_true, if_false)


def _call_llvm(builder: Any, name: str, vector_type: SimdVector, return_type: Any, *values: Any) -> Any:
    """Emit a call to the overload of the LLVM intrinsic `name` for `vector_type`."""
    name = f"llvm.{name}.v{vector_type.count}f{vector_type.dtype.bitwidth}"
    signature = ir.FunctionType(return_type, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, signature, name), values, fastmath=_FASTMATH)


@intrinsic
def compute_abs(_: Any, vector: Any) -> Any:
    return _build_elementwise(lambda builder, x: _call_llvm(builder, "fabs", vector, x.type, x), vector)


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _call_llvm(builder, "vector.reduce.fmax", vector, values[0].type.element, values[0])

    return vector.dtype(vector), generate


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        element_type = values[0].type.element
        return _call_llvm(builder, "vector.reduce.fadd", vector, element_type, element_type(0), values[0])

    return vector.dtype(vector), generate


@intrinsic
def _find_lane(_: Any, vector: Any, value: Any) -> Any:
    """Return the first lane of `vector` that equals `value`, or the lane count if there is none."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        expected = _broadcast(context, builder, values[1], value, vector)
        is_equal = builder.fcmp_ordered("==", values[0], expected)
        lane = builder.cttz(builder.bitcast(is_equal, ir.IntType(vector.count)), false_bit)
        return builder.zext(lane, context.get_value_type(types.intp))

    return types.intp(vector, value), generate


def _register_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Register a binary operator between two vectors, or between a vector and a scalar."""

    @extending.type_callable(operation)
    def make_typer(_: Any) -> Callable[[Any, Any], SimdVector | None]:
        return lambda a, b: next((operand for operand in (a, b) if isinstance(operand, SimdVector)), None)

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=_FASTMATH)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _build_elementwise(emit, *signature.args)[1](context, builder, signature, values)

    for operand_types in ((SimdVector, SimdVector), (SimdVector, types.Number), (types.Number, SimdVector)):
        extending.lower_builtin(operation, *operand_types)(generate)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


@compile_inline
def update_maximum(maximum: tuple[float, int], values: Any, column: int) -> tuple[float, int]:
    """Update a running (maximum value, first column of its vector) with the vector at `column`."""
    value = np.float64(reduce_max(values))
    return (value, column) if value > maximum[0] else maximum


@compile_inline
def find_argmax(maximum: tuple[float, int], values: Any, width: int) -> int:
    """Return the first column with the value `maximum[0]`. `values` is the vector at column `maximum[1]`."""
    column = maximum[1] + _find_lane(values, maximum[0])
    return min(column, width - 1)  # A valid index, even after an overflow.


@compile_inline
def compute_dot(a: np.ndarray, a_row: int, b: np.ndarray, b_row: int) -> float:
    total = 0 * get_lane_indices(a)
    for column in range(0, a.shape[1], get_lane_count(a)):
        total = total + load(a, a_row, column) * load(b, b_row, column)
    return reduce_sum(total)


@compile_inline
def allocate_workspace(n_rows: int, width: int) -> np.ndarray:
    """Return a padded float64 matrix of zeros."""
    return np.zeros((n_rows, width + -width % (VECTOR_BYTES // 8)))


@compile_inline
def multiply_vector_matrix(weights: np.ndarray, matrix: np.ndarray, size: int, out: np.ndarray) -> None:
    """Set `out[0, :size] = weights[0, :size] @ matrix[:size, :size]`, overwriting up to a whole vector."""
    for column in range(0, size, get_lane_count(matrix)):
        total = 0 * get_lane_indices(matrix)
        for i in range(size):
            total = total + weights[0, i] * load(matrix, i, column)
        store(out, 0, column, total)
