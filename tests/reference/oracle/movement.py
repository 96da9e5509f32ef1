"""Joining, flipping, padding, masking and indexing."""

from typing import Any

import torch
import torch.nn.functional as F
from case import Case, Result, case, cases, like
from copies import fill_value, filled
from expect import FLOATS, equal, working
from torch import Tensor


@cases({"concatenate": torch.cat, "stack": torch.stack})
def join(c: Case, function: Any) -> Any:
    stacks = c.name == "stack"
    dtype, shape = c.dtype(), c.shape(0 if stacks else c.unless_spoiled(1, 0))
    axis, count = c.axis(len(shape) + stacks), c.pick(1, 2, 2, 3, 5, 20)
    tensors: list[Tensor] = []
    for _ in range(count):
        if shape and not stacks:
            shape[axis % len(shape)] = c.size(max(3, shape[axis % len(shape)]))
        tensors.append((c.operand if tensors else c.tensor)(dtype, shape, "special"))
    c.call(f"tl_{c.name}", tensors, axis, Result() if stacks else Result("image", tensors))
    c.refuse(len(shape) + stacks > 8, "the rank is at most 8")
    # PyTorch skips a tensor of shape [0], whatever the others are.
    c.refuse(len({x.dim() for x in tensors}) > 1, "the ranks differ")
    c.refuse(not stacks and not -len(shape) <= axis < len(shape), "there is no such axis")
    return function(tensors, axis)


@case
def flip(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axes = c.axes(x.dim())
    c.call("tl_flip", x, axes, like(x))
    return x.flip(axes)


@cases({f"pad_{mode}": mode for mode in ("constant", "reflect", "replicate")})
def pad(c: Case, mode: str) -> Any:
    x = c.tensor(c.dtype(), c.shape(0 if mode == "constant" else 1))
    padding = []
    for size in x.shape[::-1][: c.between(mode != "constant", min(x.dim(), 3))]:
        most = c.unless_spoiled(size - 1, size) if mode == "reflect" else 5
        padding += [c.between(-min(size // 2, 2) * c.chance(0.3), min(most, 9)) for _ in "<>"]
    padding = c.unless_spoiled(padding, [*padding, 1], [1, 1] * (x.dim() + 1), [-9, -9])
    value = fill_value(c, x.dtype, False) if mode == "constant" else c.unless_spoiled(0, 1)
    c.call("tl_pad", f"TL_PAD_{mode.upper()}", x, padding, value, like(x))
    inside = F.pad(torch.ones(x.shape, dtype=torch.bool), padding)
    if mode == "constant":
        return torch.where(inside, F.pad(x, padding), filled((), value, x.dtype))
    # PyTorch has these modes for some ranks and dtypes, so it pads each axis's positions.
    for back in range(len(padding) // 2):
        positions = torch.arange(x.shape[-1 - back], dtype=torch.float64)[None]
        if inside.shape[-1 - back] == 0 and not value:  # all is cropped, which PyTorch refuses
            x = x.narrow(-1 - back, 0, 0)
        elif any(pair := padding[2 * back : 2 * back + 2]) or value:
            x = x.index_select(-1 - back, F.pad(positions, pair, mode, value)[0].long())
    return x


@cases({"lower_triangle": torch.tril, "upper_triangle": torch.triu})
def triangle(c: Case, function: Any) -> Any:
    x = c.tensor(c.dtype(), c.shape(c.unless_spoiled(2, 0)))
    diagonal = c.pick(0, 0, 1, -1, c.between(-40, 40), 2**63 - 1, -(2**63))
    c.call(f"tl_{c.name}", x, diagonal, Result())
    return function(x, max(-(2**40), min(diagonal, 2**40)))


def size_along(x: Tensor, axis: int) -> int:
    return x.shape[axis % x.dim()] if x.dim() else 1


@case
def index_select(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axis = c.axis(x.dim())
    shape = c.unless_spoiled(c.pick([c.size(20) if x.dim() else 1], []), [2, 2], [2])
    indices = c.indices(shape, size_along(x, axis))
    c.call("tl_index_select", x, axis, indices, Result("image", [x]) if x.dim() > 3 else Result())
    return x.index_select(axis, indices.long())


@case
def embedding(c: Case) -> Any:
    table = c.tensor(c.dtype(), c.unless_spoiled([c.size(300), c.size(70)], [5], [2, 3, 4]))
    indices = c.indices([c.size(9) for _ in range(c.between(0, 3))], len(table))
    c.call("tl_embedding", table, indices, Result())
    return F.embedding(indices.long(), table)


def indices_into(c: Case, x: Tensor, axis: int) -> Tensor:
    shape = [c.pick(size, size, c.between(min(size, 1), size)) for size in x.shape]
    if shape:
        shape[axis % x.dim()] = c.size(2 * size_along(x, axis) + 2)
    return c.indices(c.unless_spoiled(shape, c.spoiled_shape(shape)), size_along(x, axis))


@case
def gather(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axis = c.axis(x.dim())
    indices = indices_into(c, x, axis)
    c.call("tl_gather", x, axis, indices, Result())
    c.refuse(max(indices.dim(), 1) != max(x.dim(), 1), "the ranks differ")
    return x.gather(axis, indices.long())


@case
def scatter_add(c: Case) -> Any:
    x = c.tensor(c.dtype(), c.shape())
    axis = c.axis(x.dim())
    indices = indices_into(c, x, axis)
    source = c.operand(x.dtype, [size + c.chance(0.2) for size in indices.shape], "special")
    c.call("tl_scatter_add", x, axis, indices, source, Result())
    c.refuse(len({max(y.dim(), 1) for y in (x, indices, source)}) > 1, "the ranks differ")
    if c.is_gradient:  # PyTorch's backward pass takes no larger source
        source = source[tuple(slice(size) for size in indices.shape)]
    # On one thread PyTorch too adds in order along the axis.
    dtype = working(x.dtype)
    y = x.to(dtype).scatter_add(axis, indices.long().contiguous(), source.to(dtype)).to(x.dtype)
    return equal(y) if x.dtype in FLOATS else y
