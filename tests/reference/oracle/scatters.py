"""Scattering elements and slices, and softmax within segments."""

import math
from typing import Any

import torch
from case import Case, case, cases, like
from expect import BOOL, DTYPES, FLOATS, I64, NUMBERS, equal, near, wide, working
from movement import indices_into, size_along
from torch import Tensor


def only_last(source: Tensor, overwrite: Any, read: Any) -> Tensor:
    """PyTorch gives a gradient to values that later ones overwrite, although they have no effect.
    On one thread it too lets the last win, which scattering the positions shows."""
    positions = torch.arange(source.numel()).view(source.shape)
    return torch.where(read(overwrite(positions)) == positions, source, source.detach())


def positions_like(x: Tensor) -> Tensor:
    return torch.zeros(x.shape, dtype=I64)


def corner(source: Tensor, indices: Tensor) -> Tensor:
    """PyTorch's backward passes take no larger source."""
    return source[tuple(slice(size) for size in indices.shape)]


def refuse_misfits(c: Case, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> None:
    """PyTorch checks no shape if there are no indices."""
    c.refuse(len({max(y.dim(), 1) for y in (x, indices, source)}) > 1, "the ranks differ")
    for at, (size, room, given) in enumerate(
        zip(indices.shape, x.shape, source.shape, strict=False)
    ):
        is_across = at != axis % x.dim()
        c.refuse(size > given or (is_across and size > room), "the indices are too large")


@cases({"index_copy": (), "index_add": ()})
def slices(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axis, shape = c.axis(x.dim()), [*x.shape]
    count = c.size(2 * size_along(x, axis) + 2) if shape else 1
    if shape:
        shape[axis % len(shape)] = count
    indices = c.indices(c.pick([count], [count] * (count != 1)), size_along(x, axis))
    source = c.operand(x.dtype, shape, "special")
    c.call(f"tl_{c.name}", x, axis, indices, source, like(x))
    c.refuse([*source.shape] != shape, "the source's shape differs")
    c.refuse(count and not size_along(x, axis), "an index is out of range")
    at = indices.long().view(-1)
    if c.name == "index_copy":
        if c.is_gradient:
            source = only_last(
                source,
                lambda positions: positions_like(x).index_copy(axis, at, positions),
                lambda table: table.index_select(axis, at),
            )
        return x.index_copy(axis, at, source)
    dtype = working(x.dtype)
    return equal(x.to(dtype).index_add(axis, at, source.to(dtype)).to(x.dtype))


@cases({"scatter": False, "scatter_value": True})
def scatter(c: Case, is_scalar: bool) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axis = c.axis(x.dim())
    indices = indices_into(c, x, axis)
    shape = [size + c.chance(0.2) for size in indices.shape]
    source = c.tensor(x.dtype, []) if is_scalar else c.operand(x.dtype, shape, "special")
    c.call("tl_scatter", x, axis, indices, source, like(x))
    source = source.expand(indices.shape) if is_scalar else source
    refuse_misfits(c, x, axis, indices, source)
    at = indices.long().contiguous()
    if c.is_gradient:
        source = only_last(
            corner(source, at),
            lambda positions: positions_like(x).scatter(axis, at, positions),
            lambda table: table.gather(axis, at),
        )
    return x.scatter(axis, at, source)


REDUCTIONS = {"sum": "SUM", "prod": "PRODUCT", "mean": "MEAN", "amin": "MIN", "amax": "MAX"}


@cases({f"scatter_reduce_{name}": name for name in REDUCTIONS})
def scatter_reduce(c: Case, name: str) -> Any:
    x = c.tensor(c.dtype(NUMBERS if name == "mean" else DTYPES), c.shape())
    axis, include_self = c.axis(x.dim()), c.chance(0.5)
    indices = indices_into(c, x, axis)
    source = c.operand(x.dtype, [size + c.chance(0.2) for size in indices.shape], "special")
    if x.dtype in FLOATS and not c.refusal and c.chance(0.4):  # ties and zeros
        x, source = x.round(), source.round()
    op = f"TL_REDUCE_{REDUCTIONS[name]}"
    c.call("tl_scatter_reduce", op, x, axis, indices, source, include_self, like(x))
    refuse_misfits(c, x, axis, indices, source)
    at = indices.long().contiguous()
    start = x
    if c.is_gradient:
        source = corner(source, at)
        if not include_self and name in ("amin", "amax"):  # PyTorch counts it among the ties
            start = x.scatter(axis, at, math.inf)
    # The sum of a mean of narrow integers does not wrap.
    is_narrow = name == "mean" and x.dtype not in FLOATS and x.dtype.itemsize < 4
    dtype = torch.int32 if is_narrow else working(x.dtype)
    y = start.to(dtype).scatter_reduce(axis, at, source.to(dtype), name, include_self=include_self)
    return equal(y.to(x.dtype))


@cases({"index_put": False, "index_put_accumulate": True})
def index_put(c: Case, accumulates: bool) -> Any:
    x = c.tensor(c.dtype(), c.shape(1, 5, least=1))
    common = [c.size(9) for _ in range(c.between(0, 3))]
    indices: list[Tensor] = []
    axis, axes = 0, c.between(1, x.dim())
    while axis < axes:
        if not indices and c.chance(0.2):
            axis = c.between(1, axes)
            indices.append(c.tensor(BOOL, x.shape[:axis]))
            common = [int(indices[0].sum())]
            continue
        index = c.indices(c.part_of(common), x.shape[axis])
        if index.dtype.is_signed and not c.refusal and c.chance(0.3):
            index = index - x.shape[axis]
        # A spoiled index may be -1, which is valid here.
        wrong = c.substitutes.get(id(index))
        if wrong is not None and wrong.dtype.is_signed:
            wrong[wrong == -1] = x.shape[axis]
        indices.append(index)
        axis += 1
    at = tuple(i if i.dtype == BOOL else i.long() for i in indices)
    shape = positions_like(x)[at].shape
    values = c.operand(x.dtype, c.part_of(shape), "special")
    c.call("tl_index_put", x, indices, values, accumulates, like(x))
    values = values.expand(shape)
    # With one index into a flat tensor, PyTorch goes in order.
    targets = torch.arange(x.numel()).view(x.shape)[at].reshape(-1)
    flat, values = x.reshape(-1), values.reshape(-1)
    if accumulates:
        dtype = working(x.dtype)
        y = flat.to(dtype).index_put((targets,), values.to(dtype), True).to(x.dtype)
        return equal(y.view(x.shape))
    if c.is_gradient:
        values = only_last(
            values,
            lambda positions: positions_like(flat).index_put((targets,), positions),
            lambda table: table[targets],
        )
    return flat.index_put((targets,), values).view(x.shape)


@case
def segment_softmax(c: Case) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape(1), scale=c.pick(1, 1, 10))
    axis = c.between(-x.dim(), x.dim() - 1)
    length = x.shape[axis]
    segments = c.integers([length], 0, c.pick(0, 3, length // 8, length)) * c.pick(1, 1, 10**12)
    if length and c.spoils():
        c.substitute(segments, segments - segments.max() - 1, "a segment is negative")
    c.call("tl_segment_softmax", x, axis, segments, like(x))
    c.seed_error = 4
    order = segments.argsort(stable=True)
    counts = segments.unique(return_counts=True)[1].tolist() or [0]
    parts = wide(x).index_select(axis, order).split(counts, axis)
    y = torch.cat([part.softmax(axis) for part in parts], axis).index_select(axis, order.argsort())
    shift = -y.detach().log().clamp(min=-200)
    return near(y, x.dtype, y.detach() * (4 + shift + c.sums(max(counts))))
