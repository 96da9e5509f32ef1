"""Operations on each element."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from case import NAN, Case, Result, case, cases, like
from expect import BF16, BOOL, DTYPES, F16, FLOATS, INTEGERS, NUMBERS, equal, near, working
from torch import Tensor

# In place of an error in epsilons: PyTorch's exact bits, with or without the sign of zero.
EXACT, EQUAL = "exact", "equal"


def with_tail(function: Any, power: int) -> Any:
    """Far below zero the result is `x ** power * exp(x)`, which PyTorch rounds to zero early."""

    def extended(x: Tensor) -> Tensor:
        if x.requires_grad:  # the branch that is not taken would make NaN of the gradient
            return function(x)
        return torch.where(x < -40, x**power * (x / 2).exp() * (x / 2).exp(), function(x))

    return extended


def hard_swish(x: Tensor) -> Tensor:
    """PyTorch's product overflows for the largest numbers, where the result is `x`. Its gradient
    at NaN is NaN in its vector loop, and not in its scalar one."""
    if x.requires_grad:
        return F.hardswish(x) + x * torch.where(x.isnan(), NAN, 0)
    return torch.where(x > 1e300, x, F.hardswish(x))


def relu6(x: Tensor) -> Tensor:
    """PyTorch's gradient at NaN is 0 in its vector loop, and not in its scalar one."""
    return F.relu6(torch.where(x.isnan(), x.detach(), x) if x.requires_grad else x)


def hard_sigmoid(x: Tensor) -> Tensor:
    """PyTorch's gradient has a sixth rounded to f32, even in f64."""
    return F.hardsigmoid(x) / (6 * torch.tensor(1 / 6).item() if x.requires_grad else 1)


def gelu(approximate: str, x: Tensor) -> Tensor:
    """Far below zero, PyTorch's gradient loses all its digits to `1 + erf` or `1 + tanh`."""
    y = F.gelu(x, approximate=approximate)
    if not x.requires_grad:
        return y
    is_far = (x < -2) & x.isfinite()
    far = x.where(is_far, -2)
    if approximate == "tanh":
        share = torch.sigmoid(math.sqrt(8 / math.pi) * (far + 0.044715 * far**3))
    else:
        share = torch.erfc(-far * math.sqrt(0.5)) / 2
    return torch.where(is_far, far * share, y)


def remainder(a: Tensor, b: Tensor) -> Tensor:
    """Strides force PyTorch's scalar loop. Its vector one gives NaN if `a / b` overflows."""
    a, b = (torch.stack([x, x], -1)[..., 0] for x in torch.broadcast_tensors(a, b))
    return torch.remainder(a, b)


# PyTorch's function, the dtypes, and the error relative to the result.
UNARY: dict[str, Any] = {
    "negate": (torch.neg, NUMBERS, EXACT),
    "abs": (torch.abs, NUMBERS, EXACT),
    "sign": (torch.sign, NUMBERS, EXACT),
    "floor": (torch.floor, NUMBERS, EXACT),
    "ceil": (torch.ceil, NUMBERS, EXACT),
    "round": (torch.round, NUMBERS, EXACT),
    "reciprocal": (torch.reciprocal, FLOATS, EXACT),
    "sqrt": (torch.sqrt, FLOATS, 0.5),
    "rsqrt": (torch.rsqrt, FLOATS, 1),
    "exp": (torch.exp, FLOATS, 1),
    "log": (torch.log, FLOATS, 1),
    "sin": (torch.sin, FLOATS, 2),
    "cos": (torch.cos, FLOATS, 2),
    "erf": (torch.erf, FLOATS, 2),
    "tanh": (torch.tanh, FLOATS, 2),
    "sigmoid": (with_tail(torch.sigmoid, 0), FLOATS, 2),
    "softplus": (F.softplus, FLOATS, 2),
    "relu": (torch.relu, NUMBERS, EQUAL),
    "relu6": (relu6, NUMBERS, EQUAL),
    "gelu": (partial(gelu, "none"), FLOATS, 3),
    "gelu_tanh": (partial(gelu, "tanh"), FLOATS, 3),
    "silu": (with_tail(F.silu, 1), FLOATS, 3),
    "hard_sigmoid": (hard_sigmoid, FLOATS, 1.5),
    "hard_swish": (hard_swish, FLOATS, 2),
    "is_nan": (torch.isnan, DTYPES, EXACT),
    "not": (torch.logical_not, DTYPES, EXACT),
}

BINARY: dict[str, Any] = {
    "add": (torch.add, NUMBERS, EXACT),
    "subtract": (torch.sub, NUMBERS, EXACT),
    "multiply": (torch.mul, NUMBERS, EXACT),
    "power": (torch.pow, NUMBERS, 1),
    "min": (torch.minimum, DTYPES, EQUAL),
    "max": (torch.maximum, DTYPES, EQUAL),
    "equal": (torch.eq, DTYPES, EXACT),
    "not_equal": (torch.ne, DTYPES, EXACT),
    "less": (torch.lt, DTYPES, EXACT),
    "less_equal": (torch.le, DTYPES, EXACT),
    "greater": (torch.gt, DTYPES, EXACT),
    "greater_equal": (torch.ge, DTYPES, EXACT),
    "and": (torch.logical_and, DTYPES, EXACT),
    "or": (torch.logical_or, DTYPES, EXACT),
    "xor": (torch.logical_xor, DTYPES, EXACT),
}

# For floats, and for integers.
DIVISIONS: dict[str, Any] = {
    "divide": (torch.div, partial(torch.div, rounding_mode="trunc")),
    "floor_divide": (partial(torch.div, rounding_mode="floor"), torch.floor_divide),
    "remainder": (remainder, torch.remainder),
}


def own_error(name: str, x: Tensor, y: Tensor) -> Tensor:
    """The absolute error, in epsilons, of `y`, the unary function of `x`."""
    relative = UNARY[name][2]
    error = (0 if isinstance(relative, str) else relative) * y.abs()
    # GELU is defined by 1 + erf or 1 + tanh, which is only known to an epsilon of 1.
    return error + x.abs().clamp(max=10) / 2 if name.startswith("gelu") else error


def applied(function: Any, error: Any, *operands: Tensor) -> Any:
    dtype = operands[0].dtype
    if dtype in FLOATS and not isinstance(error, str):
        y = function(*(x.double() for x in operands))
        return near(y, dtype, error * y.abs())
    y = function(*(x.to(working(dtype)) for x in operands))
    y = y if y.dtype == BOOL else y.to(dtype)
    return equal(y) if error == EQUAL else y


@cases(UNARY)
def unary(c: Case, function: Any, dtypes: Any, error: Any) -> Any:
    x = c.tensor(c.dtype(dtypes), c.shape(), "extreme")
    c.call("tl_unary", f"TL_UNARY_{c.name.upper()}", x, like(x))
    if isinstance(error, str):
        return applied(function, error, x)
    y = function(x.double())
    return near(y, x.dtype, own_error(c.name, x.double(), y))


@case
def leaky_relu(c: Case) -> Any:
    x, slope = c.tensor(c.dtype(FLOATS), c.shape(), "extreme"), c.pick(0.01, 0.2, 0, -0.7, 3)
    c.call("tl_leaky_relu", x, slope, like(x))
    return applied(partial(F.leaky_relu, negative_slope=slope), 1, x)


def operands(c: Case, dtype: Any, shape: list[int], count: int) -> list[Tensor]:
    first = c.tensor(dtype, c.part_of(shape), "extreme")
    others = [c.operand(dtype, c.part_of(shape), "extreme", mixes=True) for _ in range(count - 1)]
    return [first, *(first if id(x) not in c.substitutes and c.chance(0.05) else x for x in others)]


@cases(BINARY)
def binary(c: Case, function: Any, dtypes: Any, error: Any) -> Any:
    a, b = operands(c, c.dtype(dtypes), c.shape(), 2)
    if c.name == "power" and not c.substitutes and c.chance(0.3):
        b = torch.tensor(c.pick(2, 3, 0.5, 1, 0, -1, -2, -0.5)).to(a.dtype)
    c.call("tl_binary", f"TL_BINARY_{c.name.upper()}", a, b, Result())
    return applied(function, error, a, b)


@case
def wide_scalar(c: Case) -> Any:
    """An f32 scalar beside half precision: it computes in f32, and compares as PyTorch does."""
    x = c.tensor(c.pick(F16, BF16), c.shape(1), "extreme")
    name = c.pick("add", "subtract", "multiply", "divide", "equal", "less", "greater_equal")
    is_arithmetic = name in ("add", "subtract", "multiply", "divide")
    scalar = torch.tensor(c.pick(0.1, -2049.0, 3.0, *[1e5, 1e-10] * is_arithmetic))
    x = x.masked_fill(c.uniform(x.shape) < 0.2, scalar.to(x.dtype))
    a, b = (scalar, x) if c.chance(0.5) else (x, scalar)
    c.call("tl_binary", f"TL_BINARY_{name.upper()}", a, b, Result())
    function = (BINARY | DIVISIONS)[name][0]
    return function(a.float(), b.float()).to(x.dtype) if is_arithmetic else function(a, b)


@cases(DIVISIONS)
def division(c: Case, of_floats: Any, of_integers: Any) -> Any:
    a, b = operands(c, c.dtype(NUMBERS), c.shape(), 2)
    b = b.clone() if c.is_gradient else b  # the gradient of x / x is nothing but rounding
    if a.dtype in INTEGERS and not c.substitutes:
        b, drawn = b.masked_fill(b == 0, 7), b
        if (drawn == 0).any() and a.numel() and c.spoils():
            c.substitute(b, drawn, "division by zero")
    c.call("tl_binary", f"TL_BINARY_{c.name.upper()}", a, b, Result())
    if a.dtype not in INTEGERS:
        return applied(of_floats, EQUAL if c.name == "remainder" else EXACT, a, b)
    # The lowest integer over -1 can trap in PyTorch. Here it wraps, as its negation does.
    flips = b.long() == -1
    return of_integers(torch.where(flips, -a, a), torch.where(flips, -b, b))


@case
def where(c: Case) -> Any:
    shape = c.shape()
    condition = c.operand(BOOL, c.part_of(shape))
    a, b = operands(c, c.dtype(), shape, 2)
    c.call("tl_where", condition, a, b, Result())
    return torch.where(condition, a, b)


@case
def clamp(c: Case) -> Any:
    x, *bounds = operands(c, c.dtype(NUMBERS), c.shape(), 3)
    low, high = (bound if id(bound) in c.substitutes else c.maybe(bound) for bound in bounds)
    c.call("tl_clamp", x, low, high, Result())
    if c.is_gradient:  # PyTorch's backward pass fails to broadcast some shapes
        x = torch.broadcast_tensors(*(y for y in (x, low, high) if y is not None))[0]
        low, high = (None if bound is None else bound.expand_as(x) for bound in (low, high))
    return equal(torch.clamp(x, low, high))
