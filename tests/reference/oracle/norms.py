"""Softmax and the normalisation layers."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from case import Case, Result, case, cases, like
from expect import FLOATS, magnitude, near, wide
from torch import Tensor


@cases({"softmax": torch.softmax, "log_softmax": torch.log_softmax})
def softmax(c: Case, function: Any) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape(), scale=c.pick(1, 1, 10, 1000))
    x = (
        x.masked_fill(c.uniform(x.shape) < 0.5, -math.inf)
        if x.dtype in FLOATS and c.chance(0.1)
        else x
    )
    axis = c.axis(x.dim())
    c.call(f"tl_{c.name}", x, axis, like(x))
    y, logarithm = function(x.double(), axis), x.double().log_softmax(axis)
    c.seed_error = 2 * (c.name == "log_softmax")
    # The rounding of `x - max` is a relative error in its exponential.
    error = 2 + c.sums(x.shape[axis] if x.dim() else 1) + logarithm.abs()
    return near(y, x.dtype, error * y if c.name == "softmax" else error)


def eps_of(c: Case, *usual: float) -> float:
    eps = c.unless_spoiled(c.pick(*usual), -1e-5, math.nan)
    c.refuse(not eps >= 0, "eps is negative")
    return eps


def affine(c: Case, x: Tensor, shape: Any) -> list[Tensor | None]:
    return [c.operand(x.dtype, shape) if c.chance(0.7) else None for _ in ("weight", "bias")]


def size_of(x: Tensor | None, absent: float, trailing_axes: int = 0) -> Any:
    return absent if x is None else x.double().abs().reshape(*x.shape, *[1] * trailing_axes)


def standardised_error(c: Case, rows: Tensor, eps: float) -> Tensor:
    """The error of `(x - mean) / deviation` along the last axis. It grows with the mean, but not
    with the mean's square, as that of a one-pass variance would."""
    deviation = (rows.var(-1, correction=0, keepdim=True) + eps).sqrt()
    mean = rows.mean(-1, keepdim=True)
    spread = (rows - mean).abs() + (rows - mean).abs().mean(-1, keepdim=True)
    return ((1 + c.sums(rows.shape[-1])) * spread + 2 * mean.abs()) / deviation


def off_centre(c: Case, shape: list[int]) -> Tensor:
    return c.tensor(c.dtype(FLOATS), shape, scale=c.pick(1, 1, 0.01, 30)) + c.pick(0, 0, 5, 1000)


def last_axes(c: Case, x: Tensor) -> int:
    count = c.unless_spoiled(c.between(1, x.dim()), 0, x.dim() + 1)
    c.refuse(not 0 < count <= x.dim(), "there are not so many axes")
    return count


@case
def layer_norm(c: Case) -> Any:
    x = off_centre(c, c.shape(1))
    count, eps = last_axes(c, x), eps_of(c, 1e-5, 1e-12, 0.5)
    weight, bias = affine(c, x, x.shape[-count:])
    c.call("tl_layer_norm", x, weight, bias, count, eps, Result())
    y = F.layer_norm(wide(x), x.shape[-count:], wide(weight), wide(bias), eps)
    error = standardised_error(c, wide(x).flatten(-count), eps).reshape(x.shape)
    return near(y, x.dtype, error * size_of(weight, 1) + size_of(bias, 0))


@case
def rms_norm(c: Case) -> Any:
    x = off_centre(c, c.shape(1))
    count, eps = last_axes(c, x), eps_of(c, 1e-6, 0, 0.5)
    weight = c.operand(x.dtype, x.shape[-count:]) if c.chance(0.7) else None
    c.call("tl_rms_norm", x, weight, count, eps, Result())
    y = F.rms_norm(wide(x), x.shape[-count:], wide(weight), eps)
    return near(y, x.dtype, (2 + c.sums(math.prod(x.shape[-count:])) / 2) * y.abs())


@case
def group_norm(c: Case) -> Any:
    groups, eps = c.size(8, 1), eps_of(c, 1e-5, 0.5)
    pixels = [c.size(12) for _ in range(c.between(0, 3))]
    x = off_centre(c, [c.size(3), groups * c.size(10), *pixels])
    weight, bias = affine(c, x, x.shape[1:2])
    groups = c.unless_spoiled(groups, 0, -1, groups + 1)
    c.call("tl_group_norm", x, weight, bias, groups, eps, like(x))
    if c.is_gradient and weight is None:  # PyTorch's backward pass fails on a bias alone
        weight = x.new_ones(x.shape[1:2])
    if c.is_gradient and x.numel() == 0:  # and gives 0 / 0 for a sum of no terms
        return x + sum(part.sum() for part in (weight, bias) if part is not None)
    # `F.group_norm` adds a check for training, that a group has more than one element.
    y = torch.group_norm(wide(x), groups, wide(weight), wide(bias), eps)
    rows = wide(x).reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    error = standardised_error(c, rows, eps).reshape(x.shape) * size_of(weight, 1, len(pixels))
    return near(y, x.dtype, error + size_of(bias, 0, len(pixels)))


@case
def batch_norm(c: Case) -> Any:
    x, eps = off_centre(c, c.shape(2, 5)), eps_of(c, 1e-5, 1e-3)
    mean, variance = c.operand(x.dtype, x.shape[1:2]), c.loose(x.dtype, x.shape[1:2]).double()
    variance = variance.abs().to(x.dtype)
    weight, bias = affine(c, x, x.shape[1:2])
    c.call("tl_batch_norm", x, mean, variance, weight, bias, eps, like(x))
    c.constants += [mean, variance]
    given = [part for part in (mean, variance, weight, bias) if part is not None]
    c.refuse(any(part.shape != x.shape[1:2] for part in given), "a shape is not [C]")
    if x.numel() == 0:  # PyTorch fails on no channels
        return x
    y = F.batch_norm(*map(wide, (x, mean, variance, weight, bias)), eps=eps)
    size = F.batch_norm(magnitude(x), -magnitude(mean), wide(variance), eps=eps)
    size = size * size_of(weight, 1, x.dim() - 2) + size_of(bias, 0, x.dim() - 2)
    return near(y, x.dtype, 2.5 * size)


@case
def l2_normalize(c: Case) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape())
    axis, eps = c.axis(x.dim()), eps_of(c, 1e-12, 0, 2)
    c.call("tl_l2_normalize", x, axis, eps, Result())
    y = F.normalize(wide(x), dim=axis, eps=eps)
    return near(y, x.dtype, (1.5 + c.sums(x.shape[axis] if x.dim() else 1) / 2) * y.abs())
