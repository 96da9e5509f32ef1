"""A case: seeded random arguments, one call of the library, and what PyTorch makes of them.

A case's function draws arguments, names the call with `c.call`, and returns what each `Result` and
`Updated` argument must then hold. If PyTorch raises after `c.call`, the library must refuse too.
Each case is also one of gradients, if it computes its results after `c.call`: see derivatives.py.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from expect import BOOL, DTYPES, F32, FLOATS, I64, INTEGERS, Expected, working
from headers import FUNCTIONS, Declaration
from torch import Tensor

T = TypeVar("T")
Shape = Sequence[int]
INF, NAN = math.inf, math.nan


@dataclass(eq=False)
class Result:
    """A `result` or `out` argument. `layout` names a rule of memory.py, which is about `of`."""

    layout: str = "dense"
    of: Sequence[Tensor] = ()


def like(x: Tensor) -> Result:
    return Result("like", [x])


@dataclass(eq=False)
class Updated:
    """A tensor that the call writes. One that it does not also read may overlap the inputs."""

    tensor: Tensor
    is_read: bool = True


@dataclass
class Data:
    """A plain pointer to the elements of a row-major tensor."""

    of: Tensor | Updated


@dataclass
class Text:
    text: str


@dataclass
class Bundle:
    tensors: dict[str, Any]


class Call:
    """A function, and its arguments after the context. A string names constants, a dict is an
    options struct, a list also gives the count after it, and a `Call` gives the handle it makes."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self.function = function
        self.arguments: list[tuple[Declaration, Any]] = []
        self.parameters = FUNCTIONS[function][1]
        rest = self.parameters[1:]
        for argument in arguments:
            self.arguments.append((rest.pop(0), argument))
            if isinstance(argument, list) and rest and rest[0].base == "size_t":
                self.arguments.append((rest.pop(0), len(argument)))


def walk(argument: Any) -> Iterator[Any]:
    """An argument and all that it is made of, in order."""
    yield argument
    parts: Any = ()
    match argument:
        case Call():
            parts = [value for _, value in argument.arguments]
        case list() | tuple():
            parts = argument
        case dict(options) | Bundle(options):
            parts = options.values()
        case Data(inner) | Updated(inner):
            parts = [inner]
    for part in parts:
        yield from walk(part)


@dataclass
class Case:
    name: str
    seed: int
    made: Call = field(init=False)
    expected: list[Expected] = field(default_factory=list)
    # Why the library must refuse the call, if it must.
    refusal: str = ""
    # By `id`: tensors that the library gets in place of PyTorch's, and strides that it must get.
    substitutes: dict[int, Tensor] = field(default_factory=dict)
    strides: dict[int, Shape] = field(default_factory=dict)
    # Floating inputs that have no gradient, so that the library must refuse them if tracked.
    constants: list[Tensor | None] = field(default_factory=list)
    # Errors of a gradient that moving its operands does not show, in epsilons: of its largest
    # element, and of the seed at the same place, for a formula that subtracts from the seed.
    shared_error: float = 0
    seed_error: float = 0
    # The library's own results, when gradients are worked out: for what it draws at random.
    observed: list[Tensor] = field(default_factory=list)
    # The largest that `sums` has given.
    sum_error: float = 0
    is_gradient = False

    def __post_init__(self) -> None:
        self.random = random.Random(str(self))
        self.numbers = np.random.RandomState(self.random.getrandbits(32))
        self.scale = self.pick(*[0.03, 0.1, 0.3, 1.0] * 8, 2.0)
        self.is_special = self.chance(0.3)
        self.may_repeat = self.chance(0.15)
        self.may_be_empty = self.chance(0.12)
        self.may_spoil = self.chance(0.25)
        self.draw()

    def draw(self) -> None:
        function, parameters = CASES[self.name]
        try:
            outputs = function(self, *parameters)
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
            if not hasattr(self, "made"):
                raise
            self.refusal = self.refusal or f"PyTorch says: {str(error).splitlines()[0]}"
            return
        for output in outputs if isinstance(outputs, list | tuple) else [outputs]:
            self.expected.append(output if isinstance(output, Expected) else Expected(output))

    def __str__(self) -> str:
        return f"{self.name}:{self.seed}"

    def call(self, function: str, *arguments: Any) -> None:
        self.made = Call(function, *arguments)

    def take(self, x: Tensor) -> None:
        """Names an argument that is computed with before `call` is given it."""

    def refuse(self, condition: Any, reason: str) -> None:
        """For what the headers forbid, whether or not PyTorch does."""
        if condition and not self.refusal:
            self.refusal = reason

    def sums(self, terms: int) -> float:
        """The rounding error of a sum, in epsilons of the sum of its terms' magnitudes. Errors of
        random terms cancel, to a square root. Those of equal terms can all have one sign."""
        error = 1 + (terms / 2 if self.may_repeat else min(terms / 2, math.sqrt(terms)))
        self.sum_error = max(self.sum_error, error)
        return error

    # Choices. To spoil one is to make it invalid on purpose. A case has at most one such.

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def maybe(self, value: T) -> T | None:
        return self.pick(value, value, None)

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, max(low, high))

    def spoils(self) -> bool:
        spoiled = self.may_spoil and self.chance(0.15)
        self.may_spoil &= not spoiled
        return spoiled

    def unless_spoiled(self, value: T, *wrong: T) -> T:
        return self.pick(*wrong) if self.spoils() else value

    def flags(self, **chosen: Any) -> str:
        return " | ".join(name for name, is_set in chosen.items() if is_set) or "0"

    def dtype(self, allowed: Sequence[Any] = DTYPES) -> Any:
        if len(allowed) < len(DTYPES) and self.spoils():
            self.refuse(True, "the operation lacks the dtype")
            return self.pick(*(dtype for dtype in DTYPES if dtype not in allowed))
        return F32 if F32 in allowed and self.chance(0.3) else self.pick(*allowed)

    def stored_dtype(self) -> Any:
        """For the weights of a prepared layer, which may be narrow in a gradient's case too."""
        return Case.dtype(self, FLOATS)

    def size(self, most: int, least: int = 0) -> int:
        """Often 1, or next to a multiple of a vector's or a tile's size."""
        if least == 0 and self.may_be_empty and self.chance(0.3):
            return 0
        size = self.between(1, max(min(most, 3), round(most * self.scale)))
        if size > 8 and self.chance(0.4):
            size = size // 8 * 8 + self.between(-1, 1)
        return max(least, 1 if self.chance(0.08) else size)

    def shape(self, least_rank: int = 0, most_rank: int = 8, least: int = 0) -> list[int]:
        rank = min(max(self.pick(0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8), least_rank), most_rank)
        shares = [self.random.expovariate(1) for _ in range(rank)]
        count = 40_000 * self.scale**2
        sizes = [math.ceil(count ** (share / sum(shares)) / self.scale) for share in shares]
        shape = [self.size(size, least) for size in sizes]
        self.random.shuffle(shape)
        return shape

    def part_of(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to `shape`."""
        if self.chance(0.5):
            return [*shape]
        return [self.pick(size, size, 1) for size in shape[self.between(0, len(shape)) :]]

    def axis(self, rank: int) -> int:
        rank = max(rank, 1)
        return self.unless_spoiled(self.between(-rank, rank - 1), rank, -rank - 1)

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        axes = self.random.sample(range(rank), self.between(0, rank) if count is None else count)
        axes = [self.pick(axis, axis - rank) for axis in axes]
        return self.unless_spoiled(axes, [*axes, self.axis(rank)], [*axes[1:], rank])

    # Tensors.

    def tensor(self, dtype: Any, shape: Shape, kind: str = "special", scale: float = 1) -> Tensor:
        """Floats of kind `finite` are normal. In some cases, those of kind `special` also have
        zeros, infinities and NaN, and those of kind `extreme` anything that the dtype holds."""
        full = [*shape]
        if self.may_repeat:
            shape = [self.pick(size, size, min(size, 1)) for size in shape]
        if dtype == BOOL:
            share = self.pick(0.5, 0.5, 0.02, 0.98)
            return self.uniform(shape).lt(share).expand(full)
        if dtype in INTEGERS:
            limits = torch.iinfo(dtype)
            most = self.pick(3, 100, limits.max)
            x = self.integers(shape, max(-most, limits.min), most).to(dtype)
            specials = [limits.min, limits.max, 0, 1, max(limits.min, -1)]
        else:
            x = torch.as_tensor(self.numbers.standard_normal(shape), dtype=torch.float64) * scale
            specials = [0.0, -0.0, INF, -INF, NAN]
            if kind == "extreme":
                limits = torch.finfo(dtype)
                # A derivative's formula may overflow on its way, for the largest and smallest.
                ends = [limits.max, limits.tiny, limits.tiny * limits.eps] * (not self.is_gradient)
                spread = self.pick(0, 0, 2, 5, math.log(limits.max) - 2 if ends else 1)
                x *= (spread * (2 * self.uniform(shape) - 1)).exp()
                x = self.pick(x, x, x, (x * 4).round() / 2)
                edges = [*ends, 0.5, 1, 2, 3, 6, 20]
                specials += [sign * edge for edge in edges for sign in (1, -1)]
            x = x.to(dtype)
        if self.is_special and kind != "finite" and x.numel():
            for _ in range(self.between(1, 40 if kind == "extreme" else 3)):
                x.view(-1)[self.between(0, x.numel() - 1)] = self.pick(*specials)
        return x.expand(full)

    def uniform(self, shape: Shape) -> Tensor:
        return torch.as_tensor(self.numbers.random_sample(shape), dtype=torch.float64)

    def integers(self, shape: Shape, low: int, high: int) -> Tensor:
        return torch.as_tensor(self.numbers.randint(low, high + 1, shape, np.int64), dtype=I64)

    def spoiled_shape(self, shape: Shape) -> list[int]:
        other = [*shape]
        if not other or (len(other) < 8 and self.chance(0.2)):
            return [2, *other]
        other[self.between(0, len(other) - 1)] += 1
        return other

    def loose(self, dtype: Any, shape: Shape, kind: str = "finite", scale: float = 1) -> Tensor:
        """A tensor whose shape must fit another's."""
        return self.tensor(
            dtype, self.spoiled_shape(shape) if self.spoils() else shape, kind, scale
        )

    def operand(
        self, dtype: Any, shape: Shape, kind: str = "finite", scale: float = 1, mixes: bool = False
    ) -> Tensor:
        """A tensor whose shape and dtype must fit another's. If it `mixes`, f32 may fit half
        precision, so neither is substituted for the other when it is spoiled."""
        x = self.loose(dtype, shape, kind, scale)
        if self.spoils():
            wrong = (d for d in DTYPES if (working(d) != working(dtype) if mixes else d != dtype))
            self.substitute(x, x.to(self.pick(*wrong)), "dtypes differ")
        return x

    def substitute(self, x: Tensor, wrong: Tensor, reason: str) -> None:
        """Gives the library a wrong tensor, and a destination that it must leave untouched."""
        self.substitutes[id(x)] = wrong
        self.refuse(True, reason)

    def indices(self, shape: Shape, bound: int) -> Tensor:
        dtype = self.pick(I64, *(d for d in INTEGERS if torch.iinfo(d).max >= bound))
        x = self.integers(shape, 0, max(bound - 1, 0)).to(dtype)
        if x.numel() and self.spoils():
            wrong = x.clone() if self.chance(0.8) else x.to(self.pick(*FLOATS))
            outside = self.pick(bound, -1 if dtype.is_signed else bound)
            wrong.view(-1)[self.between(0, x.numel() - 1)] = outside
            self.substitute(x, wrong, "an index is out of range")
        return x


CaseFunction = Callable[..., Any]
CASES: dict[str, tuple[CaseFunction, tuple[Any, ...]]] = {}


def case(function: CaseFunction) -> CaseFunction:
    """Lists a case under its function's name."""
    return cases({function.__name__.rstrip("_"): ()})(function)


def cases(table: dict[str, Any]) -> Callable[[CaseFunction], CaseFunction]:
    """Lists a case under each name, with that row as the function's further arguments."""

    def add(function: CaseFunction) -> CaseFunction:
        for name, row in table.items():
            assert name not in CASES, name
            CASES[name] = (function, row if isinstance(row, tuple) else (row,))
        return function

    return add
