"""Loss functions and dropout."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from case import NAN, Case, Result, case, cases, like
from distributions import counts
from expect import F64, FLOATS, I64, U8, Expected, magnitude, near, wide
from torch import Tensor

REDUCTIONS = {"mean": "MEAN", "sum": "SUM", "none": "NONE", "batchmean": "BATCH_MEAN"}


def reduction_of(c: Case) -> tuple[str, str]:
    """PyTorch's name for a reduction, and the library's."""
    usual = [*REDUCTIONS][: 4 if c.name == "kl_divergence" else 3]
    name = c.unless_spoiled(c.pick(*usual), "batchmean")
    c.refuse(name not in usual, "only KL divergence has a batch mean")
    return name, f"TL_REDUCTION_{REDUCTIONS[name]}"


def result_of(x: Tensor, reduction: str) -> Result:
    return like(x) if reduction == "none" else Result()


def target_of(c: Case, x: Tensor, kind: str = "special") -> Tensor:
    target = c.operand(x.dtype, x.shape, kind)
    c.refuse(target.shape != x.shape, "the shapes differ")
    return target


def fractions(c: Case, x: Tensor, shape: Any) -> Tensor:
    """From 0 to 1, and sometimes exactly either."""
    values = c.uniform(shape)
    return c.pick(values, values, (values * 2).round() / 2).to(x.dtype)


def with_slack(loss: Tensor, x: Tensor, reduction: str, axis: int | None = None) -> Tensor:
    """For a gradient that is a difference of terms near 1, as `sigmoid(x) - target` is, and so has
    an absolute error. This adds 0, but the passes that bound the error move its ones."""
    if not x.requires_grad:
        return loss
    zeros = x * torch.ones_like(x) - x
    zeros = zeros if axis is None else zeros.sum(axis)
    return loss + {"none": zeros, "sum": zeros.sum(), "mean": zeros.mean()}[reduction]


def reduced(c: Case, loss: Tensor, x: Tensor, reduction: str, errors: Tensor) -> Expected:
    """`errors` bounds each term, and its rounding error in epsilons."""
    if reduction == "none":
        return near(loss, x.dtype, errors)
    divisor = {"mean": errors.numel(), "batchmean": len(x) if x.dim() else 1}.get(reduction, 1)
    return near(loss, x.dtype, errors.sum() * (1 + c.sums(errors.numel()) / 2) / divisor)


@cases({"mse_loss": F.mse_loss, "huber_loss": F.huber_loss})
def regression(c: Case, function: Any) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape())
    target, (reduction, code) = target_of(c, x), reduction_of(c)
    if x.dtype in FLOATS and not c.refusal and c.chance(0.2):  # errors at the kink, and of zero
        x, target = x.mul(2).round() / 2, target.mul(2).round() / 2
    delta = {"delta": c.unless_spoiled(c.pick(1, 0.5, 4), 0, -1)} if c.name == "huber_loss" else {}
    c.call(f"tl_{c.name}", x, target, *delta.values(), code, result_of(x, reduction))
    loss = function(wide(x), wide(target), reduction=reduction, **delta)
    terms = function(wide(x), wide(target), reduction="none", **delta)
    return reduced(c, loss, x, reduction, 3 * terms)


@case
def kl_divergence(c: Case) -> Any:
    x, is_log = c.tensor(c.dtype(FLOATS), c.shape(), scale=3), c.chance(0.5)
    target = target_of(c, x) if is_log or c.chance(0.1) else fractions(c, x, x.shape)
    reduction, code = reduction_of(c)
    c.call("tl_kl_divergence", x, target, is_log, code, result_of(x, reduction))
    loss = F.kl_div(wide(x), wide(target), reduction=reduction, log_target=is_log)
    t = wide(target)
    errors = t.exp() * (t - x).abs() if is_log else t.xlogy(t).abs() + (t * x).abs()
    return reduced(c, loss, x, reduction, 4 * errors)


@case
def binary_cross_entropy_with_logits(c: Case) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape(), scale=c.pick(1, 1, 10, 100))
    target = target_of(c, x, "finite") if c.chance(0.1) else fractions(c, x, x.shape)
    weight, positive = (c.maybe(0.5 + fractions(c, x, c.part_of(x.shape))) for _ in range(2))
    reduction, code = reduction_of(c)
    c.constants += [weight, positive]
    c.call(f"tl_{c.name}", x, target, weight, positive, code, result_of(x, reduction))
    loss = F.binary_cross_entropy_with_logits(
        wide(x), wide(target), wide(weight), reduction=reduction, pos_weight=wide(positive)
    )
    loss = with_slack(with_slack(loss, x, reduction), target, reduction)
    # PyTorch's form subtracts terms of this size.
    return reduced(c, loss, x, reduction, 6 * (1 + magnitude(x)) * (1 + magnitude(target)))


def class_indices(c: Case, shape: list[int], classes: int, options: dict[str, Any]) -> Tensor:
    """Some are ignored, by the default index or by one that this puts in the options."""
    target = c.indices(shape, classes)
    if c.refusal or c.chance(0.3):
        return target
    ignored = c.pick(0, classes - 1, 100, *([] if target.dtype == U8 else [-100, -100, -1]))
    if ignored != -100:
        options["ignore_index"] = ignored
        options["flags"] = c.flags(TL_CROSS_ENTROPY_IGNORE_ZERO=ignored == 0)
    return target.masked_fill(c.uniform(shape) < c.pick(0.2, 0.2, 0.8), ignored)


@case
def cross_entropy(c: Case) -> Any:
    shape = c.pick(c.shape(1), [c.size(64), c.size(40, 1)], [c.size(6), c.size(3000, 1)])
    axis, is_soft = min(len(shape) - 1, 1), c.chance(0.4)
    shape[axis] = classes = max(shape[axis], 1)
    x = c.tensor(c.dtype(FLOATS), shape, "special" if is_soft else "finite", c.pick(1, 1, 10, 100))
    smoothing = c.unless_spoiled(c.pick(0, 0, 0.1, 0.5), 1.5)
    options = {"label_smoothing": smoothing}
    samples = shape[:axis] + shape[axis + 1 :]
    target = fractions(c, x, shape) if is_soft else class_indices(c, samples, classes, options)
    weights = c.maybe(0.5 + fractions(c, x, [c.unless_spoiled(classes, classes + 1)]))
    reduction, code = reduction_of(c)
    c.constants.append(weights)
    c.call("tl_cross_entropy", x, target, weights, code, options, Result())

    settings = {name: value for name, value in options.items() if name != "flags"}
    given = (wide(x), wide(target) if is_soft else target.to(I64), wide(weights))
    loss = F.cross_entropy(*given, reduction=reduction, **settings)
    # A log-probability has the relative error of `x - max`, and the absolute one of its sum.
    loss = with_slack(with_slack(loss, x, reduction, axis), target, reduction, axis)
    terms = F.cross_entropy(*given, reduction="none", **settings)
    mass = 1.5 * (wide(target).sum(axis) + smoothing if is_soft else 1)
    errors = (3 + c.sums(classes)) * (terms + mass)
    return reduced(c, loss, x, reduction, errors * weight_ratio(terms, reduction, loss))


def weight_ratio(terms: Tensor, reduction: str, loss: Tensor) -> Any:
    """How much larger the mean is for dividing by the targets' weight, and not by their number."""
    return (loss / terms.mean()).nan_to_num(1, 1, 1) if reduction == "mean" else 1


@case
def dropout(c: Case) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.pick(c.shape(), [100, 200]), "finite")
    x = x.masked_fill(x.double().abs() < 1e-3, 1)  # so that the result shows the mask
    probability = c.unless_spoiled(c.pick(0, 1, 0.1, 0.5, 0.9), -0.1, 1.5, NAN)
    c.call("tl_dropout", x, probability, like(x))
    c.refuse(math.isnan(probability), "the probability is NaN")
    scale = F.dropout(torch.ones(1000, dtype=F64), probability).max()
    if probability in (0, 1):
        return near(F.dropout(wide(x), probability), x.dtype, 0)
    if c.observed:
        return near(wide(x) * (c.observed[0] != 0) * scale, x.dtype, 2 * scale * magnitude(x))
    in_shares = counts(torch.tensor([probability, 1 - probability], dtype=F64))

    def test(got: Tensor) -> str:
        kept = wide(x).detach() * (got != 0) * scale
        return near(kept, x.dtype, 2 * kept.abs()).fault(got) or in_shares(got != 0)

    return Expected(x, test=test)
