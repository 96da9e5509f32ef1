"""Creating, filling, copying, casting and comparing."""

import math
import struct
from typing import Any

import torch
from case import INF, NAN, Case, Data, Result, Updated, case, cases, like
from expect import BOOL, DTYPES, F64, FLOATS, I32, I64, INTEGERS, NUMBERS, near
from torch import Tensor

WHOLES = (0, 1, -1, 7, 127, 128, -128, -129, 255, 256, 2049, 65520, 2**31 - 1, 2**31, 2**53 + 1)
REALS = (0.0, -0.0, 1.0, 0.1, -0.9, -2.5, 127.9, 255.5, -128.5, 65520.0, 1e10, 2.0**63, 1e300)


def converted(x: Tensor, dtype: Any) -> Tensor:
    """`x.to(dtype)`, with the rule of `tl_copy` where PyTorch's result depends on the CPU."""
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return x.to(dtype)
    limits = torch.iinfo(I32 if dtype == I32 else I64)
    real = x.double().nan_to_num(0)
    whole = real.clamp(min=limits.min).long()
    return whole.masked_fill(real >= limits.max, limits.max).to(dtype)


def cast_source(c: Case, shape: list[int]) -> Tensor:
    x = c.loose(c.dtype(), shape, "extreme")
    # Numbers with few bits set fall on the ties of the narrower floats.
    ties = c.integers(x.shape, -(2**12), 2**12) * 2.0 ** c.between(-36, 6)
    return ties.to(x.dtype) if x.dtype in FLOATS and c.chance(0.2) else x


@case
def cast(c: Case) -> Any:
    x, dtype = cast_source(c, c.shape()), c.dtype()
    dtype = c.pick(dtype, dtype, c.pick(*DTYPES)) if c.is_gradient else dtype
    c.call("tl_cast", x, dtype, like(x))
    return converted(x, dtype)


@case
def copy(c: Case) -> Any:
    shape = c.shape()
    x = cast_source(c, c.part_of(shape))
    y = torch.zeros(shape, dtype=c.pick(x.dtype, c.dtype()))
    c.call("tl_copy", x, Updated(y, is_read=False))
    return y.clone().copy_(converted(x, y.dtype))


@cases({"contiguous": ("row-major", 0), "channels_last": ("channels-last", 2)})
def lay_out(c: Case, layout: str, least_rank: int) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    c.call(f"tl_{c.name}", x, Result(layout))
    c.refuse(x.dim() < least_rank, "there is no channel axis")
    return x


@case
def from_data(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    size = c.unless_spoiled(x.nbytes, x.nbytes + 1)
    c.call("tl_tensor_from_data", x.dtype, [*x.shape], Data(x), size, Result("row-major"))
    c.refuse(size != x.nbytes, "the sizes differ")
    return x


@case
def to_data(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    size = c.unless_spoiled(x.nbytes, x.nbytes + 1)
    c.call("tl_tensor_to_data", x, Data(Updated(torch.zeros_like(x))), size)
    c.refuse(size != x.nbytes, "the sizes differ")
    return x


def fill_value(c: Case, dtype: Any, is_whole: bool) -> float:
    value = c.pick(*WHOLES, -(2**63), 2**63 - 1) if is_whole else c.pick(*REALS, INF, -INF, NAN)
    if c.chance(0.4):
        value = c.between(0, 100) if is_whole else c.random.uniform(0, 100)
    if dtype in INTEGERS:
        limits = torch.iinfo(dtype)
        fits = math.isfinite(value) and limits.min <= int(value) <= limits.max
        c.refuse(not fits, "the value is out of the dtype's range")
    elif dtype in FLOATS and math.isfinite(value):
        c.refuse(filled((), value, dtype).isinf().item(), "the value is out of the dtype's range")
    return value


def filled(shape: Any, value: float, dtype: Any) -> Tensor:
    scalar = torch.tensor(value, dtype=I64 if isinstance(value, int) else F64)
    return scalar.to(dtype).expand(shape)


@cases({"fill": False, "fill_int": True})
def fill(c: Case, is_whole: bool) -> Any:
    y = torch.zeros(c.shape(), dtype=c.dtype())
    value = fill_value(c, y.dtype, is_whole)
    c.call(f"tl_{c.name}", value, Updated(y, is_read=False))
    return filled(y.shape, value, y.dtype)


def new_shape(c: Case) -> list[int]:
    return c.unless_spoiled(c.shape(), [2, -1], [-3])


@cases({"full": False, "full_int": True})
def full(c: Case, is_whole: bool) -> Any:
    dtype, shape = c.dtype(), new_shape(c)
    value = fill_value(c, dtype, is_whole)
    c.call(f"tl_tensor_{c.name}", dtype, shape, value, Result("row-major"))
    return filled(torch.empty(shape).shape, value, dtype)


@case
def zeros(c: Case) -> Any:
    dtype, shape = c.dtype(), new_shape(c)
    c.call("tl_tensor_zeros", dtype, shape, Result("row-major"))
    return torch.zeros(shape, dtype=dtype)


@case
def identity(c: Case) -> Any:
    dtype, rows, columns = c.dtype(), c.size(100), c.unless_spoiled(c.size(100), -1)
    c.call("tl_tensor_identity", dtype, rows, columns, Result("row-major"))
    return torch.eye(rows, columns, dtype=dtype)


@cases({"arange": False, "arange_int": True})
def arange(c: Case, is_whole: bool) -> Any:
    dtype, count = c.dtype(NUMBERS), c.size(300)
    start: float = c.pick(0, 0, 1, c.between(-100, 100), 2**60 + 1 if is_whole else 0)
    step: float = c.pick(1, 1, 2, -1, -3, 1000)
    stop = start + step * count + c.pick(0, 0, 1, -1)
    if not is_whole:
        factor = c.pick(1.0, 0.1, 1 / 3) if dtype in FLOATS or c.spoils() else 1.0
        start, stop, step = start * factor, stop * factor, step * factor
    step = c.unless_spoiled(step, 0, -step)
    c.call(f"tl_tensor_{c.name}", dtype, start, stop, step, Result("row-major"))
    if dtype in FLOATS and not is_whole:
        y = torch.arange(start, stop, step, dtype=F64)
        c.refuse(y.to(dtype).isinf().any(), "out of the dtype's range")
        return near(y, dtype, abs(start) + y.abs(), computed_in=F64)
    c.refuse(any(bound % 1 for bound in (start, stop, step)), "the bounds are not whole")
    c.refuse((stop - start) * step < 0, "the step leads away from the stop")
    y = torch.arange(int(start), int(stop), int(step))
    c.refuse(dtype in INTEGERS and (y.to(dtype) != y).any(), "out of the dtype's range")
    c.refuse(y.to(dtype).isinf().any(), "out of the dtype's range")
    return y.to(dtype)


@case
def allclose(c: Case) -> Any:
    dtype, shape = c.dtype(), c.shape()
    b = c.operand(dtype, c.part_of(shape), "special")
    a = c.tensor(dtype, shape)
    if dtype in INTEGERS:
        a, b = (x if id(x) in c.substitutes else x % 100 for x in (a, b))
    if dtype != BOOL and b.shape == a.shape:
        a = (b + c.pick(0, 1e-6, 1e-2, 1) * a.double() * (c.uniform(shape) < 0.3)).to(dtype)
    rtol, atol = c.unless_spoiled(c.pick(0, 1e-5, 1e-2), -1), c.pick(0, 1e-8, 1e-3, 1)
    equal_nan = c.chance(0.5)
    # The report is seven fields of eight bytes.
    report = Data(Updated(torch.tensor([56, 0, 0, 0, 0, 0, 0])))
    c.call("tl_allclose", a, b, rtol, atol, equal_nan, report)
    a, b = (x.double().flatten() for x in torch.broadcast_tensors(a, b))
    far = ~torch.isclose(a, b, rtol, atol, equal_nan)
    if a.numel() == 0:
        return torch.tensor([56, 0, 0, -1, 0, 0, 0])
    same = torch.isclose(a, b, 0, 0, equal_nan)
    distance = (a - b).abs().nan_to_num(INF, INF).masked_fill(same, 0)
    worst = (distance.masked_fill(~far, -1) if far.any() else distance).argmax()
    reals = struct.unpack("3q", struct.pack("3d", a[worst], b[worst], distance[worst]))
    return torch.tensor([56, a.numel(), far.sum(), worst, *reals])
