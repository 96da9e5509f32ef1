"""Reductions, the cumulative sum and sorting."""

import math
from functools import partial
from typing import Any

import torch
from case import Case, Result, case, cases
from expect import BOOL, DTYPES, F64, FLOATS, U8, equal, near
from torch import Tensor


def own_size(rows: Tensor, y: Tensor) -> Tensor:
    return y.abs()


# PyTorch's function, the dtypes, and for floats what the error of a sum is relative to.
REDUCTIONS: dict[str, Any] = {
    "sum": (torch.sum, DTYPES, lambda rows, y: rows.abs().sum(-1)),
    "product": (torch.prod, DTYPES, own_size),
    "mean": (torch.mean, FLOATS, lambda rows, y: rows.abs().mean(-1)),
    "reduce_min": (torch.amin, DTYPES, None),
    "reduce_max": (torch.amax, DTYPES, None),
    "argmin": (torch.argmin, DTYPES, None),
    "argmax": (torch.argmax, DTYPES, None),
    "any": (torch.any, DTYPES, None),
    "all": (torch.all, DTYPES, None),
    "l1_norm": (partial(torch.linalg.vector_norm, ord=1), FLOATS, own_size),
    "l2_norm": (torch.linalg.vector_norm, FLOATS, own_size),
    "log_sum_exp": (torch.logsumexp, FLOATS, lambda rows, y: 1 + y.abs() / rows.shape[-1] ** 0.5),
}


def rows_of(x: Tensor, axes: list[int], keep_axes: bool) -> Tensor:
    """The result's shape, and then one axis with all that is reduced to each of its elements."""
    if not axes:
        return x.unsqueeze(-1)
    shape = x.sum(axes, keep_axes).shape
    reduced = sorted(axis % x.dim() for axis in axes) if x.dim() else []
    order = [axis for axis in range(x.dim()) if axis not in reduced] + reduced
    return x.permute(order).reshape(*shape, math.prod(x.shape[axis] for axis in reduced))


def with_ties(c: Case, x: Tensor) -> Tensor:
    return x.round() if x.dtype in FLOATS and c.chance(0.4) else x


@cases(REDUCTIONS)
def reduction(c: Case, function: Any, dtypes: Any, scale_of: Any) -> Any:
    spread = c.pick(1, 30, 1000) if c.name == "log_sum_exp" else 1
    x = c.tensor(c.dtype(dtypes), c.shape(), scale=spread)
    if c.name == "product" and x.dtype in FLOATS:
        # Near 1, so that no order of multiplying overflows.
        x = torch.where(x.isfinite(), x.sign() * (x / 512).exp(), x)
    x = x if scale_of else with_ties(c, x)
    code = f"TL_REDUCE_{c.name.removeprefix('reduce_').upper()}"
    if c.chance(0.2):
        c.call("tl_reduce_all", code, x, Result())
        rows = x.flatten()
    else:
        axes, keep_axes = c.axes(x.dim()) or c.pick([], [c.axis(x.dim())]), c.chance(0.5)
        c.call("tl_reduce", code, x, axes, keep_axes, Result())
        rows = rows_of(x, axes, keep_axes)
    if scale_of and x.dtype in FLOATS:
        y = function(rows.double(), dim=-1)
        count = rows.shape[-1]
        growth = count / 2 if c.name == "product" else c.sums(count)
        return near(y, x.dtype, growth * scale_of(rows.double(), y))
    return equal(function(rows.to(U8) if x.dtype == BOOL and "arg" in c.name else rows, dim=-1))


@cases({"variance": 1, "standard_deviation": 0.5})
def spread(c: Case, power: float) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape()) + c.pick(0, 0, 1000)
    axes, keep_axes, correction = c.axes(x.dim()), c.chance(0.5), c.pick(1, 1, 0, 0, 0.5, 3, -1)
    c.call(f"tl_{c.name}", x, axes, keep_axes, correction, Result())
    rows = rows_of(x, axes, keep_axes).double()
    y, count = rows.var(-1, correction=correction), rows.shape[-1]
    # Each distance from the mean is known to an epsilon of the mean.
    mean = rows.mean(-1).abs()
    error = c.sums(count) * (y + mean * y.sqrt())
    error = error if power == 1 else error / y.sqrt()
    if c.is_gradient and power != 1:  # which is zero, and not NaN, where all are equal
        return near(rows.std(-1, correction=correction), x.dtype, error, computed_in=F64)
    return near(y**power, x.dtype, error, computed_in=F64)


@case
def cumulative_sum(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axis = c.axis(x.dim())
    c.call("tl_cumulative_sum", x, axis, Result())
    if x.dtype not in FLOATS:
        return x.cumsum(axis)
    error = c.sums(x.shape[axis] if x.dim() else 1) * x.double().abs().cumsum(axis)
    return near(x.double().cumsum(axis), x.dtype, error, computed_in=F64)


@cases({"sort": False, "top_k": True})
def ordering(c: Case, has_count: bool) -> Any:
    x = with_ties(c, c.tensor(c.dtype(), c.shape(), "extreme"))
    axis, descending = c.axis(x.dim()), c.chance(0.5)
    size = x.shape[axis % x.dim()] if x.dim() else 1
    k = c.unless_spoiled(c.pick(min(size, c.size(10)), c.between(0, size), size), -1, size + 1)
    results = c.pick((Result(), Result()), (Result(), Result()), (Result(), None), (None, Result()))
    c.call(f"tl_{c.name}", x, *[k] * has_count, axis, descending, *results)
    outputs = x.sort(dim=axis, descending=descending, stable=True)
    if has_count:
        c.refuse(x.dim() == 0 and k == 0, "PyTorch's result is uninitialised")
        # `topk` gives the shape and the errors, and leaves the order of ties open.
        shape = torch.zeros(x.shape).topk(k, axis).values.shape
        outputs = [y[tuple(slice(size) for size in shape)] for y in outputs]
    return [y for y, result in zip(outputs, results, strict=True) if result]
