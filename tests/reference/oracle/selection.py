"""Selecting by value: masks, distinct values, binary search, counting and repeating."""

from typing import Any

import torch
import torch.nn.functional as F
from case import INF, Case, Result, case, like
from expect import BOOL, F32, F64, FLOATS, I64, INTEGERS, NUMBERS
from torch import Tensor


def with_repeats(c: Case, x: Tensor) -> Tensor:
    """Often drawn from a few of its own elements."""
    if x.numel() == 0 or c.chance(0.4):
        return x
    few = x.flatten()[c.integers([c.pick(2, 3, 50)], 0, x.numel() - 1)]
    return few[c.integers([x.numel()], 0, len(few) - 1)].view(x.shape)


@case
def masked_fill(c: Case) -> Any:
    shape = c.shape()
    x = c.tensor(c.dtype(), c.pick(shape, shape, c.part_of(shape)))
    mask = c.operand(BOOL, c.part_of(shape))
    value = c.operand(x.dtype, c.pick([], [], c.part_of(shape)), "special")
    c.call("tl_masked_fill", x, mask, value, like(x) if [*x.shape] == shape else Result())
    return torch.where(mask, value, x) if value.dim() else x.masked_fill(mask, value)


@case
def masked_select(c: Case) -> Any:
    shape = c.shape()
    x, mask = c.tensor(c.dtype(), c.part_of(shape)), c.operand(BOOL, c.part_of(shape))
    c.call("tl_masked_select", x, mask, Result())
    return x.masked_select(mask)


@case
def nonzero(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape(), "extreme")
    x = torch.where(c.tensor(BOOL, x.shape), x, torch.zeros_like(x)) if c.chance(0.7) else x
    c.call("tl_nonzero", x, Result("row-major"))
    return x.nonzero()


def some_results(c: Case) -> list[Result | None]:
    """A tape refuses only a floating result, so a case of gradients always asks for the values."""
    wanted = [c.is_gradient or c.chance(0.8), c.chance(0.7), c.chance(0.7)]
    wanted[0] |= not any(wanted)
    return [Result() if is_wanted else None for is_wanted in wanted]


def first_of_each(x: Tensor, axis: int, outputs: Any, results: list[Result | None]) -> Any:
    """Where -0 and 0 tie, PyTorch's sort need not be stable."""
    values, inverse, counts = outputs
    positions = torch.arange(inverse.numel())
    firsts = torch.zeros_like(counts).scatter_reduce(
        0, inverse.flatten(), positions, "amin", include_self=False
    )
    chosen = x.index_select(axis, firsts)
    assert ((chosen == values) | values.isnan()).all()
    return [y for y, result in zip((chosen, inverse, counts), results, strict=True) if result]


@case
def unique(c: Case) -> Any:
    x, results = with_repeats(c, c.tensor(c.dtype(), c.shape(), "extreme")), some_results(c)
    c.call("tl_unique", x, *results)
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
    inverse = inverse.contiguous()
    inverse[x.isnan()] = inverse[x.isnan()].sort().values  # as a stable sort numbers them
    return first_of_each(x.flatten(), 0, (values, inverse, counts), results)


@case
def unique_along(c: Case) -> Any:
    shape = [min(size, 300) for size in c.shape(c.unless_spoiled(1, 0), least=1)]
    x, axis, results = c.tensor(c.dtype(), shape), c.axis(len(shape)), some_results(c)
    # PyTorch's comparison is no order if there is a NaN.
    x = with_repeats(c, x.nan_to_num(0, INF, -INF) if x.dtype in FLOATS else x)
    if shape and c.chance(0.7):
        size = shape[axis % x.dim()]
        x = x.index_select(axis % x.dim(), c.integers([c.size(2 * size + 8)], 0, size - 1))
    c.call("tl_unique_along", x, axis, *results)
    outputs = x.unique(return_inverse=True, return_counts=True, dim=axis)
    return first_of_each(x, axis, outputs, results)


@case
def searchsorted(c: Case) -> Any:
    dtype, shape, right = c.dtype(), c.shape(), c.chance(0.5)
    rows = c.pick([], shape[:-1])
    rows = c.unless_spoiled(rows, c.spoiled_shape(rows)[:7])
    values = c.operand(dtype, shape, "extreme")
    ordered = c.tensor(dtype, [*rows, c.size(40 if rows else 3000)], "extreme")
    if values.numel() and c.chance(0.6):
        ordered = values.flatten()[c.integers(ordered.shape, 0, values.numel() - 1)]
    ordered = with_repeats(c, ordered).sort().values
    c.call("tl_searchsorted", ordered, values, right, Result())
    if dtype not in NUMBERS:
        return torch.searchsorted(ordered.long(), values.long(), right=right)
    if not ordered.isnan().any():
        return torch.searchsorted(ordered, values, right=right)
    # PyTorch's search goes astray at a NaN, which `sort` puts after infinity.
    positions = torch.searchsorted(ordered.nan_to_num(INF, INF, -INF), values, right=right)
    numbers = (~ordered.isnan()).sum(-1, keepdim=bool(rows))
    return torch.where(values.isnan(), positions, positions.minimum(numbers))


@case
def one_hot(c: Case) -> Any:
    classes, dtype, infers = c.size(30, least=1), c.dtype(), c.chance(0.3)
    shape = [min(size, 300) for size in c.shape(0, c.unless_spoiled(3, 8))]
    indices = c.indices(shape, classes)
    given = c.unless_spoiled(-1 if infers and not c.refusal else classes, 0, -2)
    c.call("tl_one_hot", indices, given, dtype, Result("row-major"))
    c.refuse(given in (0, -2), "there is at least one class")
    c.refuse(len(shape) == 8, "the rank is at most 8")
    return F.one_hot(indices.long(), given).to(dtype)


def counts_below(c: Case, shape: list[int], bound: int) -> Tensor:
    x = c.integers(shape, 0, bound - 1)
    x = x.to(c.pick(I64, *(dtype for dtype in INTEGERS if torch.iinfo(dtype).max >= bound)))
    if x.numel() and c.spoils():
        wrong = x.to(c.pick(I64, I64, F32), copy=True)
        wrong.view(-1)[c.between(0, x.numel() - 1)] = -1
        c.substitute(x, wrong, "an element is negative")
    return x


@case
def bincount(c: Case) -> Any:
    shape = c.unless_spoiled([c.size(5000)], [], [2, 2])
    x = counts_below(c, shape, c.pick(2, 10, 100, 3000))
    weights = c.maybe(c.loose(c.dtype(), shape, "special"))
    min_length = c.unless_spoiled(c.pick(0, 0, c.size(200)), -1)
    c.call("tl_bincount", x, weights, min_length, Result())
    if weights is None:
        return x.bincount(minlength=min_length)
    c.refuse(weights.shape != x.shape, "the shapes differ")
    y = x.bincount(weights.detach(), min_length).to(F32 if weights.dtype == F32 else F64)
    # PyTorch's has no gradient, and is i64 if `x` is empty.
    return torch.zeros_like(y).index_add(0, x.long(), weights) if c.is_gradient else y


@case
def repeat_interleave(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axis, sizes = c.axis(x.dim()), [*x.shape] or [1]
    size = sizes[axis % len(sizes)]
    shape = c.unless_spoiled(c.pick([], [1], [size], [size]), [size + 2], [1, 1])
    repeats = counts_below(c, shape, c.pick(2, 4, 7, 40 if x.numel() < 5000 else 3))
    c.call("tl_repeat_interleave", x, repeats, axis, Result())
    return x.reshape(sizes).repeat_interleave(repeats.long(), axis)
