"""What a result must be: PyTorch's bits, or within a rounding-error bound of PyTorch's f64."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

F32, F64, F16, BF16 = FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
I8, I16, I32, I64, U8 = INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8)
BOOL = torch.bool
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, BOOL)
SUFFIXES = ("F32", "F64", "F16", "BF16", "I8", "I16", "I32", "I64", "U8", "BOOL")
DTYPE_CODES = {dtype: f"TL_{suffix}" for dtype, suffix in zip(DTYPES, SUFFIXES, strict=True)}


def working(dtype: Any) -> Any:
    """The dtype that arithmetic on `dtype` is done in."""
    return F32 if dtype in (F16, BF16) else dtype


def wide(x: Tensor | None) -> Any:
    return None if x is None else x.double()


def magnitude(x: Tensor | None) -> Any:
    return None if x is None else x.double().abs()


@dataclass
class Expected:
    """Exactly `value`, the sign of zero too. With bounds, anything between them. With a test,
    whatever of that shape and dtype it finds no fault in. Any NaN stands for any other."""

    value: Tensor
    bounds: tuple[Tensor, Tensor] | None = None
    test: Callable[[Tensor], str] | None = None

    def fault(self, got: Tensor) -> str:
        value = self.value
        if (got.dtype, got.shape) != (value.dtype, value.shape):
            return f"is {got.dtype} {[*got.shape]}, expected {value.dtype} {[*value.shape]}"
        if self.test:
            return self.test(got)
        if self.bounds:
            right = (self.bounds[0] <= got) & (got <= self.bounds[1])
        else:
            right = (got == value) & (got.signbit() == value.signbit())
        wrong = ~(right | (got.isnan() & value.isnan()))
        if not wrong.any():
            return ""
        at = tuple(wrong.nonzero()[0].tolist())
        span = f" ({' to '.join(str(b[at].item()) for b in self.bounds)})" if self.bounds else ""
        return (
            f"at {[*at]} is {got[at].item()}, expected {value[at].item()}{span};"
            f" {wrong.sum()} of {wrong.numel()} differ"
        )

    def share_used(self, got: Tensor) -> float:
        """How much of its allowance the worst element takes, where there is room to tell."""
        if not self.bounds or got.dtype != F32 or got.numel() == 0:
            return 0
        allowed = (self.bounds[1].double() - self.bounds[0]) / 2
        share = (got.double() - self.value).abs() / allowed
        return share.nan_to_num(0, 0, 0).max().item()


def near(truth: Tensor, dtype: Any, error: Any, computed_in: Any = None) -> Expected:
    """`truth`, in f64, moved by up to `error` times the working dtype's epsilon, and then rounded
    once to `dtype`. So an f16 result gets no more room than an f32 one, but for that rounding."""
    if dtype not in FLOATS:  # a spoiled case, which is to be refused
        return Expected(truth.to(dtype))
    limits = torch.finfo(computed_in or working(dtype))
    # Below the normal range, errors are absolute. Where `truth` is finite and a term was not, as in
    # sigmoid(inf), nothing was rounded.
    room = ((torch.zeros_like(truth) + error) * limits.eps).nan_to_num(0, 0, 0)
    room += 2 * limits.eps * limits.tiny
    if limits.bits == 64:
        room *= 2  # the truth was rounded as often
    return Expected(truth.to(dtype), ((truth - room).to(dtype), (truth + room).to(dtype)))


def equal(value: Tensor) -> Expected:
    """`value`, with either sign of zero: where two zeros tie, PyTorch's own kernels disagree."""
    return Expected(value, (value, value) if value.dtype in FLOATS else None)
