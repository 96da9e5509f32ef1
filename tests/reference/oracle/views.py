"""Views."""

import math
from typing import Any

import torch
from case import Case, Result, case, cases
from memory import random_strides
from torch import Tensor


def anything(c: Case, least_rank: int = 0) -> Tensor:
    return c.tensor(c.dtype(), c.shape(least_rank))


def view_of(x: Tensor) -> Result:
    return Result("view", [x])


@cases({"alias": "view", "read_only": "read-only view"})
def second_handle(c: Case, layout: str) -> Any:
    x = anything(c)
    c.call(f"tl_tensor_{c.name}", x, Result(layout, [x]))
    return x


def regrouped(c: Case, shape: list[int]) -> list[int]:
    """The same count, with axes merged, split and added."""
    sizes: list[int] = []
    for size in shape:
        factor = c.pick(1, *(factor for factor in (2, 3, 4, 5) if size % factor == 0))
        for part in (factor, size // factor) if c.chance(0.5) else (size,):
            if sizes and (len(sizes) == 8 or c.chance(0.3)):
                sizes[-1] *= part
            else:
                sizes.append(part)
    if c.chance(0.15):
        c.random.shuffle(sizes)
    if sizes and c.chance(0.4):
        sizes[c.between(0, len(sizes) - 1)] = -1
    return c.unless_spoiled(sizes, c.spoiled_shape(sizes), [-1, -1], [-2, -math.prod(shape) // 2])


@cases({"view": torch.Tensor.view, "reshape": torch.Tensor.reshape})
def new_shape(c: Case, function: Any) -> Any:
    x, result = anything(c).contiguous(), Result("view or copy")
    shape, result.of = regrouped(c, [*x.shape]), [x]
    c.call(f"tl_tensor_{c.name}", x, shape, result)
    if c.name == "reshape" and c.chance(0.5):
        return function(x, shape)
    # Whether there is a view depends on the strides, so PyTorch gets the same ones.
    c.strides[id(x)] = random_strides(c.random, x.shape, may_reverse=False)
    strided = torch.empty_strided(x.shape, c.strides[id(x)], dtype=x.dtype).copy_(x)
    y = function(strided, shape)
    result.layout = "view" if y.data_ptr() == strided.data_ptr() else "row-major"
    return y


@case
def transpose(c: Case) -> Any:
    x = anything(c)
    a, b = c.axis(x.dim()), c.axis(x.dim())
    c.call("tl_tensor_transpose", x, a, b, view_of(x))
    return x.transpose(a, b)


@case
def permute(c: Case) -> Any:
    x = anything(c)
    axes = c.axes(x.dim(), x.dim())
    c.call("tl_tensor_permute", x, axes, view_of(x))
    return x.permute(axes)


@case
def slice_(c: Case) -> Any:
    x = anything(c)
    axis, most = c.axis(x.dim()), max(x.shape, default=0) + 2
    start = c.pick(0, 1, c.between(-most, most), -(2**63))
    stop = c.pick(-1, c.between(-most, most), 2**63 - 1)
    step = c.unless_spoiled(c.pick(1, 1, 2, 3, most, 2**40), 0, -1)
    c.call("tl_tensor_slice", x, axis, start, stop, step, view_of(x))
    return torch.ops.aten.slice(x, axis, start, stop, step)


@case
def select(c: Case) -> Any:
    x = anything(c, c.unless_spoiled(1, 0))
    axis = c.axis(x.dim())
    index = c.axis(x.shape[axis % x.dim()] if x.dim() else 1)
    c.call("tl_tensor_select", x, axis, index, view_of(x))
    return x.select(axis, index)


@cases({"squeeze": (torch.squeeze, 0), "unsqueeze": (torch.unsqueeze, 1)})
def unit_axis(c: Case, function: Any, added: int) -> Any:
    x = anything(c)
    axis = c.axis(x.dim() + added)
    c.call(f"tl_tensor_{c.name}", x, axis, view_of(x))
    c.refuse(x.dim() + added > 8, "the rank is at most 8")
    return function(x, axis)


@case
def broadcast(c: Case) -> Any:
    shape = c.shape()
    x = c.loose(c.dtype(), c.part_of(shape))
    shape = [-1 if c.chance(0.1) else size for size in shape]
    c.call("tl_tensor_broadcast", x, shape, Result("broadcast", [x]))
    c.refuse(-1 in shape[: len(shape) - x.dim()], "a new axis has no size to keep")
    return x.expand(shape)


@case
def split(c: Case) -> Any:
    x = anything(c, c.unless_spoiled(1, 0))
    axis, count = c.axis(x.dim()), c.between(1, 4)
    size = x.shape[axis % x.dim()] if x.dim() else 0
    views = [view_of(x) for _ in range(count)]
    if c.chance(0.3):
        c.call("tl_split", x, None, count, axis, views)
        return x.split([size // count] * count, axis)
    cuts = [0, *sorted(c.between(0, size) for _ in range(count - 1)), size]
    sizes = [cuts[i + 1] - cuts[i] for i in range(count)]
    sizes[0] = c.unless_spoiled(sizes[0], sizes[0] + 1, -1)
    c.call("tl_split", x, sizes, axis, views)
    return x.split(sizes, axis)
