"""Cases of the elementwise operators, casts, reductions and matrix products."""

from typing import Any

import numpy as np
from cases import (
    BF16,
    BOOL,
    DTYPES,
    F16,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    U8,
    Array,
    Case,
    Draw,
    family,
    node,
)
from onnx import helper

EMPTY = 0.04


def narrowed(d: Draw, shape: list[int]) -> list[int]:
    """A shape that broadcasts to `shape`."""
    return [1 if d.chance(0.3) else size for size in shape[d.randint(0, len(shape)) :]]


def operands(d: Draw, dtype: Any, count: int = 2, **bounds: float) -> list[Array]:
    shape = d.shape(size=7, empty=EMPTY)
    return [
        d.tensor(narrowed(d, shape) if d.chance() else shape, dtype, **bounds) for _ in range(count)
    ]


def with_specials(d: Draw, x: Array) -> Array:
    if x.dtype in FLOATS and x.size and d.chance(0.3):
        for value in (np.nan, np.inf, -np.inf, 0.0):
            x.flat[d.randrange(x.size)] = value
    return x


def unary(name: str, low: float | None, high: float | None, *attributes: str) -> None:
    @family(name)
    def make(d: Draw) -> Case:
        dtype = d.dtype(name, "T1" if name in ("IsNaN", "IsInf") else "T")
        x = d.tensor(d.shape(size=9, empty=EMPTY), dtype, *((low, high) if dtype in FLOATS else ()))
        values = {key: d.maybe(d.uniform(0.1, 2)) for key in attributes}
        if name == "IsInf":
            values = {f"detect_{key}": d.maybe(d.randrange(2)) for key in ("negative", "positive")}
        if name == "Gelu":
            values = {"approximate": d.maybe(d.choice(["none", "tanh"]))}
        case = node(d, name, [with_specials(d, x)], **values)
        # ONNX Runtime's Erf of NaN is 1.
        return case.by_reference() if name == "Erf" and np.isnan(x).any() else case


UNBOUNDED = """Abs Neg Sign Floor Ceil Round Exp Sin Cos Tan Atan Sinh Cosh Asinh Tanh Erf Sigmoid
    Relu Gelu HardSwish Softplus Softsign Mish Not BitwiseNot IsNaN IsInf"""
for each in UNBOUNDED.split():
    unary(each, -6, 6)
for each in ("Log", "Sqrt", "Reciprocal", "Acosh"):
    unary(each, 1, 50)
for each in ("Asin", "Acos", "Atanh"):
    unary(each, -0.99, 0.99)
for each in ("Elu", "Celu", "LeakyRelu", "ThresholdedRelu", "Swish"):
    unary(each, -4, 4, "alpha")
unary("Selu", -4, 4, "alpha", "gamma")
unary("HardSigmoid", -4, 4, "alpha", "beta")
unary("Shrink", -4, 4, "bias", "lambd")


def binary(name: str) -> None:
    @family(name)
    def make(d: Draw) -> Case:
        a, b = operands(d, d.dtype(name))
        if name in ("Div", "Mod"):
            b[b == 0] = 3
        fmod = (1 if a.dtype in FLOATS else d.maybe(d.randrange(2))) if name == "Mod" else None
        return node(d, name, [a, b], fmod=fmod)


BINARY = """Add Sub Mul Div Mod And Or Xor Equal Greater GreaterOrEqual Less LessOrEqual
    BitwiseAnd BitwiseOr BitwiseXor"""
for each in BINARY.split():
    binary(each)


def variadic(name: str) -> None:
    @family(name, since=8)
    def make(d: Draw) -> Case:
        return node(d, name, operands(d, d.dtype(name), d.randint(1, 4)))


for each in ("Min", "Max", "Sum", "Mean"):
    variadic(each)


@family("BitShift")
def bit_shift(d: Draw) -> Case:
    x, y = operands(d, U8, low=0, high=255)
    return node(d, "BitShift", [x, np.asarray(y % 8, U8)], direction=d.choice(["LEFT", "RIGHT"]))


@family("Pow")
def power(d: Draw) -> Case:
    dtype, shape = d.dtype("Pow"), d.shape(empty=EMPTY)
    other = d.dtype("Pow", "T1") if d.opset >= 12 else dtype
    exponent = d.tensor(narrowed(d, shape), other, 0, 4)
    if d.chance(0.3):
        exponent = np.asarray(d.choice([2, 3])).astype(other)
    return node(d, "Pow", [d.tensor(shape, dtype, 1, 4), exponent])


@family("PRelu")
def prelu(d: Draw) -> Case:
    x = d.tensor(d.shape(empty=EMPTY), d.dtype("PRelu"))
    return node(d, "PRelu", [x, d.tensor(narrowed(d, list(x.shape)), x.dtype)])


@family("Where")
def where(d: Draw) -> Case:
    condition, a, b = operands(d, d.dtype("Where"), 3)
    return node(d, "Where", [d.tensor(condition.shape, BOOL), a, b])


@family("Clip")
def clip(d: Draw) -> Case:
    x = d.tensor(d.shape(empty=EMPTY), d.dtype("Clip"))
    if d.opset < 11:
        return node(d, "Clip", [x], min=d.maybe(d.uniform(-2, 0)), max=d.maybe(d.uniform(0, 2)))
    return node(d, "Clip", [x, d.maybe(d.tensor([], x.dtype)), d.maybe(d.tensor([], x.dtype))])


def onnx_dtype(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@family("Cast")
def cast(d: Draw) -> Case:
    to = d.dtype("Cast", "T2")
    x = d.tensor(d.shape(empty=EMPTY), d.dtype("Cast", "T1"), 0, 100)
    x = x if to == U8 or x.dtype in (U8, BOOL) or d.chance() else -x
    if d.opset >= 15 and d.chance():
        return node(d, "CastLike", [x, d.tensor(d.shape(), to)])
    return node(d, "Cast", [x], to=onnx_dtype(to))


@family("BitCast")
def bit_cast(d: Draw) -> Case:
    x = d.tensor(d.shape(empty=EMPTY), d.choice(DTYPES))
    to = d.choice([t for t in DTYPES if t.itemsize == x.itemsize and t != BOOL])
    return node(d, "BitCast", [x], to=onnx_dtype(to)).giving(x.view(to))


def reduction(name: str) -> None:
    @family(name)
    def make(d: Draw) -> Case:
        # ONNX Runtime truncates each exponential of an integer.
        dtype = d.dtype(name, among=FLOATS if name == "ReduceLogSumExp" else DTYPES)
        takes_logarithm = name.startswith("ReduceLog")
        # The specification leaves an empty mean undefined, and an integer cannot be infinite.
        may_be_empty = name != "ReduceMean" and (dtype in FLOATS or not takes_logarithm)
        # The reference widens a sum of i32 squares, and rounds each partial sum of bf16.
        may_be_empty &= name != "ReduceSumSquare" or dtype != I32
        size = 3 if name == "ReduceProd" or dtype == BF16 else 6
        shape = d.shape(1, 4, size=size, empty=EMPTY * may_be_empty)
        bounds = (1, 3) if takes_logarithm else (-1, 1) if name == "ReduceProd" else ()
        x = d.tensor(shape, dtype, *bounds)
        axes = d.sample(range(x.ndim), d.randint(0, x.ndim))
        axes = [axis - x.ndim if d.axis(2) < 0 else axis for axis in axes]
        keep = d.maybe(d.randrange(2))
        if d.has(name, "axes"):
            case = node(d, name, [x], axes=axes or None, keepdims=keep)
        else:
            listed = np.array(axes, I64) if axes or d.chance() else None
            noop = d.maybe(d.randrange(2))
            case = node(d, name, [x, listed], keepdims=keep, noop_with_empty_axes=noop)
        # On an empty tensor, ONNX Runtime ignores negative axes and `noop_with_empty_axes`.
        return case if x.size else case.by_reference()


for each in ("Sum", "Prod", "Mean", "Min", "Max", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"):
    reduction(f"Reduce{each}")


def extreme(name: str) -> None:
    @family(name)
    def make(d: Draw) -> Case:
        x = d.tensor(d.shape(1, 4, size=7), I32, 0, 3).astype(d.dtype(name))
        last = d.maybe(d.randrange(2)) if d.has(name, "select_last_index") else None
        axis, keep = d.maybe(d.axis(x.ndim)), d.maybe(d.randrange(2))
        return node(d, name, [x], axis=axis, keepdims=keep, select_last_index=last)


extreme("ArgMax")
extreme("ArgMin")


@family("Hardmax")
def hardmax(d: Draw) -> Case:
    # The reference does not flatten before opset 13, and ONNX Runtime takes only f32.
    dtype = d.dtype("Hardmax") if d.opset >= 13 else F32
    x = d.tensor(d.shape(2, 4), I32, 0, 3).astype(dtype)
    return node(d, "Hardmax", [x], axis=d.maybe(d.axis(x.ndim)))


@family("TopK")
def top_k(d: Draw) -> Case:
    x = d.tensor(d.shape(1, 3, size=12), I32, 0, 9).astype(d.dtype("TopK"))
    axis = d.axis(x.ndim)
    k = d.randint(d.opset < 10, x.shape[axis])
    if d.opset < 10:
        return node(d, "TopK", [x], 2, axis=axis, k=k)
    largest = d.maybe(d.randrange(2)) if d.opset >= 11 else None
    return node(d, "TopK", [x, np.array([k], I64)], 2, axis=axis, largest=largest)


def cumulative(name: str) -> None:
    @family(name)
    def make(d: Draw) -> Case:
        x = d.tensor(d.shape(1, 4, empty=EMPTY), d.dtype(name))
        axis = np.array(d.axis(x.ndim), d.choice([I32, I64]))
        flags = {key: d.maybe(d.randrange(2)) for key in ("exclusive", "reverse")}
        return node(d, name, [x, axis], 1, **flags)


cumulative("CumSum")
cumulative("CumProd")


@family("MatMul")
def matmul(d: Draw) -> Case:
    dtype, batch, (m, k, n) = d.dtype("MatMul"), d.shape(0, 2), d.shape(3, 3, 9, EMPTY)
    a = d.tensor([k] if d.chance(0.2) else [*narrowed(d, batch), m, k], dtype)
    b = d.tensor([k] if d.chance(0.2) else [*narrowed(d, batch), k, n], dtype)
    return node(d, "MatMul", [a, b]).giving(np.asarray(a.astype(F64) @ b.astype(F64)).astype(dtype))


@family("Gemm")
def gemm(d: Draw) -> Case:
    dtype, (m, k, n) = d.dtype("Gemm"), d.shape(3, 3, 9)
    flip_a, flip_b = d.randrange(2), d.randrange(2)
    a, b = (
        d.tensor([k, m] if flip_a else [m, k], dtype),
        d.tensor([n, k] if flip_b else [k, n], dtype),
    )
    c = d.maybe(d.tensor(narrowed(d, [m, n]), dtype), 0.7 if d.opset >= 11 else 1)
    alpha, beta = (d.maybe(d.choice([0.0, 0.5, 1.0, -2.0])) for _ in range(2))
    return node(d, "Gemm", [a, b, c], alpha=alpha, beta=beta, transA=flip_a, transB=flip_b)


@family("Det")
def determinant(d: Draw) -> Case:
    side = d.randint(1, 6)
    x = d.tensor(
        [*d.shape(0, 2, empty=EMPTY), side, side],
        d.choice([F32, F64, F16, BF16][: 3 + (d.opset >= 22)]),
    )
    return node(d, "Det", [x]).giving(np.asarray(np.linalg.det(x.astype(F64))).astype(x.dtype))
