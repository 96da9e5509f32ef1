"""What a case's gradients must be: those of PyTorch's autograd in f64, within a bound on rounding.

The case is drawn again, with its inputs made f64 leaves of autograd. The bound comes from further
passes, in which rounding is exaggerated: each input, each seed and each tensor that autograd saves
is moved at random by up to JITTER epsilons. An operation with exact results, such as a maximum, has
only its seeds moved, and inputs with few bits never move, so that ties and kinks stay as they are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from case import CASES, INF, Call, Case
from expect import DTYPES, F32, F64, Expected
from torch import Tensor

TRAINED = (F32, F64)
JITTER = 32
# The sign and the seed of each pass. The first two are mirror images, so that one of them crosses
# any kink that is near.
PASSES = [(-1, 0), *((1, seed) for seed in range(7))]
# The families and cases whose inputs may be infinite or NaN. In the others, where those would reach
# depends on how PyTorch's kernels pad and order their sums.
WITH_SPECIAL_VALUES = {
    *(
        "elementwise",
        "reductions",
        "views",
        "movement",
        "selection",
        "copies",
        "losses",
        "softmax",
        "log_softmax",
    ),
    *("matmul", "max_pool1d", "max_pool2d", "max_pool3d", "resize_nearest", "resize_nearest_exact"),
}


def floating_inputs(call: Call) -> list[Tensor]:
    """The call's own, once each: not those that it writes, or the weights of a prepared layer."""
    given = [x for _, value in call.arguments for x in (value if type(value) is list else [value])]
    return [*{id(x): x for x in given if isinstance(x, Tensor) and x.dtype in TRAINED}.values()]


@dataclass
class GradientCase(Case):
    """Valid arguments in f32 or f64. `taken` has the floating inputs, in the order of first use."""

    taken: list[Tensor] = field(default_factory=list)
    is_gradient = True

    def __str__(self) -> str:
        return f"{self.name}.grad:{self.seed}"

    def draw(self) -> None:
        self.may_spoil = False
        self.is_special &= bool({self.name, CASES[self.name][0].__module__} & WITH_SPECIAL_VALUES)
        super().draw()

    def dtype(self, allowed: Sequence[Any] = DTYPES) -> Any:
        return self.pick(*[dtype for dtype in TRAINED if dtype in allowed] or allowed)

    def call(self, function: str, *arguments: Any) -> None:
        super().call(function, *arguments)
        for x in floating_inputs(self.made):
            self.take(x)

    def take(self, x: Tensor) -> None:
        if x.dtype in TRAINED and not any(x is other for other in self.taken):
            self.adopt(x)
            self.taken.append(x)

    def adopt(self, x: Tensor) -> None:
        """Sees each of `taken` once."""

    def is_constant(self, x: Tensor) -> bool:
        return any(x is other for other in self.constants)


class Jitter:
    """Moves each element by between half of `amount` and all of it, relatively, and either way."""

    def __init__(self, amount: float, seed: int) -> None:
        self.amount, self.generator = amount, torch.Generator().manual_seed(seed)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.amount or not x.is_floating_point():
            return x
        noise = torch.rand(x.shape, generator=self.generator).sub_(0.5)
        return x + (x * (noise + noise.sign() / 2) * self.amount).nan_to_num_(0, 0, 0)

    def unless_short(self, x: Tensor) -> Tensor:
        """No kink is below -3, and there the tails of the activations amplify rounding."""
        return torch.where((x == x.bfloat16()) & (x >= -3), x, self(x)) if self.amount else x


@dataclass
class Replay(GradientCase):
    """The same case, with `values` in its inputs."""

    values: Sequence[Tensor] = ()

    def adopt(self, x: Tensor) -> None:
        value = self.values[len(self.taken)]
        x.data = value
        x.requires_grad_(value.requires_grad)
        torch.set_grad_enabled(True)


@dataclass
class Root:
    """Where a seed gradient enters: at an output, or straight at one of the inputs."""

    is_output: bool
    index: int
    seed: Tensor


def is_exact(expected: Expected) -> bool:
    return not expected.test and (not expected.bounds or expected.bounds[0] is expected.value)


def one_pass(
    c: GradientCase, roots: list[Root], observed: list[Tensor], jitter: Jitter
) -> list[Tensor | None]:
    """The gradient of each of `c.taken`, or None."""
    rounds = not all(map(is_exact, c.expected))
    values = [x.to(F64, copy=True, memory_format=torch.contiguous_format) for x in c.taken]
    if rounds:
        values = [*map(jitter.unless_short, values)]
    for value, x in zip(values, c.taken, strict=True):
        value.requires_grad_(not c.is_constant(x))
    inputs = {x.untyped_storage().data_ptr() for x in values}

    def unpack(x: Tensor) -> Tensor:
        if not rounds:
            return x
        return jitter.unless_short(x) if x.untyped_storage().data_ptr() in inputs else jitter(x)

    with torch.no_grad(), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, unpack):
        replay = Replay(c.name, c.seed, observed=observed, values=values)
    assert not replay.refusal, f"with inputs in f64 that require gradients, {replay.refusal}"
    ends = [replay.expected[r.index].value if r.is_output else replay.taken[r.index] for r in roots]
    pairs = [(y, jitter(r.seed.double())) for y, r in zip(ends, roots, strict=True)]
    pairs = [(y, seed.to(y.dtype)) for y, seed in pairs if y.requires_grad]
    if pairs:
        leaves = [x for x in replay.taken if x.requires_grad]
        torch.autograd.backward(*zip(*pairs, strict=True), inputs=leaves)
    return [x.grad for x in replay.taken]


def bounded(truth: Tensor, others: list[Any], dtype: Any, growth: float, error: Any) -> Expected:
    limits = torch.finfo(dtype)
    size = truth.abs().nan_to_num(0, 0, 0)
    reach = (torch.stack(others) - truth).abs().nan_to_num(0, 0, 0).amax(0)
    room = growth * (2 * reach + JITTER * limits.eps * size)
    room += error * limits.eps
    # Near the ends of the range, a factor may underflow or overflow although the product does not.
    room += limits.tiny / limits.eps
    is_free = size > limits.max * limits.eps
    low, high = (truth - room).masked_fill(is_free, -INF), (truth + room).masked_fill(is_free, INF)
    return Expected(truth.masked_fill(is_free, math.nan).to(dtype), (low.to(dtype), high.to(dtype)))


def expected_gradients(
    c: GradientCase, roots: list[Root], observed: list[Tensor]
) -> list[Expected | None]:
    """For each of `c.taken`, or None where no gradient reaches it."""
    tensors = [*c.taken, *(root.seed for root in roots)]
    coarsest = F32 if any(x.dtype == F32 for x in tensors) else F64
    amount = JITTER * torch.finfo(coarsest).eps
    truths = one_pass(c, roots, observed, Jitter(0, 0))
    passes = [one_pass(c, roots, observed, Jitter(sign * amount, seed)) for sign, seed in PASSES]
    largest = max(x.numel() for x in tensors)
    gradients: list[Expected | None] = []
    for x, truth, *others in zip(c.taken, truths, *passes, strict=True):
        if truth is None:
            gradients.append(None)
            continue
        # The passes move the terms of a sum, but do not round its partial sums.
        terms = largest if c.sum_error else largest / max(x.numel(), 1)
        growth = max(1, max(c.sum_error, math.sqrt(terms)) / 16)
        error = c.shared_error * truth.abs().nan_to_num(0, 0, 0).max() if truth.numel() else 0
        error = error + (c.seed_error and c.seed_error * roots[0].seed.abs())
        gradients.append(bounded(truth, others, x.dtype, growth, error))
    return gradients
