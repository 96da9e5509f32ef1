"""Random numbers. PyTorch's generator is different, so their distributions are compared."""

import math
from collections.abc import Callable
from typing import Any

import torch
from case import INF, NAN, Case, Result, Updated, case, cases
from expect import BOOL, F64, FLOATS, I64, INTEGERS, Expected, wide
from torch import Tensor

# The chance that a correct generator fails one test.
FALSE_ALARM = 1e-9

Test = Callable[[Tensor], str]


def follows(cdf: Callable[[Tensor], Tensor], resolution: Callable[[Tensor], Any]) -> Test:
    """Each sample stands for a number within its resolution. The Dvoretzky-Kiefer-Wolfowitz
    inequality bounds how far their distribution strays, and Hoeffding's how neighbours relate."""

    def test(got: Tensor) -> str:
        x, count = got.double().flatten(), got.numel()
        if count < 2:
            return ""
        low, high = cdf(x - resolution(x)), cdf(x + resolution(x))
        if not ((high > 0) & (low < 1)).all():
            return "has a value that cannot occur"
        allowed = math.sqrt(math.log(2 / FALSE_ALARM) / (2 * count))
        ranks = torch.arange(count + 1) / count
        distance = max(
            (ranks[1:] - high.sort().values).max(), (low.sort().values - ranks[:-1]).max()
        )
        if distance > allowed:
            return f"strays {distance:.4f} from its distribution, and {allowed:.4f} is allowed"
        pairs = (low + high - 1)[: count // 2 * 2].view(-1, 2)
        return "has related neighbours" if pairs.prod(1).mean().abs() > 3 * allowed else ""

    return test


def rounding(dtype: Any, floor: float) -> Callable[[Tensor], Tensor]:
    return lambda x: torch.finfo(dtype).eps * (x.abs() + floor)


def counts(shares: Tensor) -> Test:
    """The samples are 0, 1, 2 and so on, in these shares."""
    steps = torch.cat([torch.zeros(1), shares.cumsum(0) / shares.sum()])
    in_shares = follows(lambda x: steps[x.ceil().long().clamp(0, len(shares))], lambda x: 0.5)
    possible = shares.nonzero().flatten()
    return lambda got: (
        in_shares(got)
        if torch.isin(got.long(), possible).all()
        else "has a value that cannot occur"
    )


def destination(c: Case, dtype: Any) -> Tensor:
    return torch.zeros(c.pick(c.shape(), [100, 200]), dtype=dtype)


@case
def random_uniform(c: Case) -> Any:
    y = destination(c, c.dtype(FLOATS))
    low, high = c.unless_spoiled(c.pick((0, 1), (-3, 5), (1, 1.125), (-1024, 0)), (1, 0), (0, INF))
    c.call("tl_random_uniform", low, high, Updated(y, is_read=False))
    y.clone().uniform_(low, high)
    test = follows(lambda x: ((x - low) / (high - low)).clamp(0, 1), rounding(y.dtype, 1e-3))
    return Expected(
        y, test=lambda got: test(got) if ((low <= got) & (got < high)).all() else "leaves its range"
    )


@case
def random_normal(c: Case) -> Any:
    y = destination(c, c.dtype(FLOATS))
    mean, deviation = c.pick(0, 0, -3), c.unless_spoiled(c.pick(1, 1, 0.5, 20), -1)
    c.call("tl_random_normal", mean, deviation, Updated(y, is_read=False))
    y.clone().normal_(mean, deviation)
    return Expected(
        y, test=follows(torch.distributions.Normal(mean, deviation).cdf, rounding(y.dtype, 1e-3))
    )


@case
def random_integer(c: Case) -> Any:
    y = destination(c, c.dtype())
    low = c.pick(0, 0, 3, -5) if y.dtype.is_signed else 0
    span = c.unless_spoiled(c.pick(1, 2) if y.dtype == BOOL else c.pick(1, 2, 3, 7, 100), 0, -1)
    # A span of three quarters of 2^32 or 2^63 shows any bias from taking a remainder.
    unit = c.pick(1, 2**30, 2**61) if y.dtype == I64 and span == 3 else 1
    c.call("tl_random_integer", low, low + span * unit, Updated(y, is_read=False))
    y.clone().random_(low, low + span * unit)
    c.refuse(span <= 0, "the range is empty")
    test = counts(torch.ones(span, dtype=F64))
    return Expected(y, test=lambda got: test((got.long() - low) // unit))


@cases({"random_bernoulli": False, "random_bernoulli_each": True})
def bernoulli(c: Case, is_each: bool) -> Any:
    y = torch.zeros(c.size(10_000), 2, dtype=c.dtype())
    shares = [c.unless_spoiled(c.pick(0, 1, 0.5, 0.125, 0.75), -0.5, 1.5, NAN) for _ in range(2)]
    given = torch.tensor(shares, dtype=c.pick(*FLOATS)) if is_each else shares[0]
    c.call(f"tl_{c.name}", given, Updated(y, is_read=False))
    torch.zeros(2).bernoulli_(given)
    tests = [
        counts(torch.tensor([1 - p, p], dtype=F64)) for p in (shares if is_each else [given] * 2)
    ]
    return Expected(y, test=lambda got: tests[0](got[:, 0]) or tests[1](got[:, 1]))


@case
def random_permutation(c: Case) -> Any:
    y = torch.zeros(c.size(c.pick(120, 20_000)), dtype=c.dtype(INTEGERS))
    c.call("tl_random_permutation", Updated(y, is_read=False))
    ordered = torch.randperm(len(y), dtype=y.dtype).sort().values
    # Drawing without replacement strays no more than drawing with it.
    mixed = follows(lambda x: ((x + 0.5) / len(y)).clamp(0, 1), lambda x: 0.5)
    return Expected(
        y,
        test=lambda got: (
            mixed(got[: len(y) // 4]) if got.sort().values.equal(ordered) else "is no permutation"
        ),
    )


@case
def random_categorical(c: Case) -> Any:
    row = c.tensor(c.dtype(FLOATS), [c.size(100, 1)], "special", 2)
    rows = c.pick([5000], [50, 100], [], [c.size(9)])
    temperature = c.unless_spoiled(c.pick(1, 1, 0.5, 3, 0), -1)
    options = c.pick({}, {"top_k": c.size(20, 1)}) | c.pick(
        {}, {"top_p": c.pick(0.31, 0.77, 0.93, 1)}
    )
    logits = row.expand(*rows, -1)
    c.call("tl_random_categorical", logits, temperature, options or None, Result())
    c.refuse(temperature < 0, "the temperature is negative")
    c.refuse(logits.numel() and wide(row).softmax(0).isnan().any(), "a row has no distribution")
    if temperature == 0 or logits.numel() == 0:
        return wide(logits).argmax(-1)
    ordered, order = wide(row).sort(descending=True, stable=True)
    kept = (ordered[: options.get("top_k")] / temperature).softmax(0)
    kept[kept.cumsum(0) - kept >= options.get("top_p", INF)] = 0
    shares = torch.zeros(len(row), dtype=F64).index_copy(0, order[: len(kept)], kept)
    return Expected(torch.zeros(rows, dtype=I64), test=counts(shares))
