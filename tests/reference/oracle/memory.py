"""Tensors in raw memory, under any strides, and the rules for the layout of a new result."""

import ctypes
import math
import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from case import Shape
from expect import BOOL
from torch import Tensor

MARGIN = 64
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def row_major(rank: int) -> list[int]:
    """The axes, from the innermost out."""
    return [*range(rank)][::-1]


def channels_last(rank: int) -> list[int]:
    return [1, *range(rank - 1, 1, -1), 0] if rank > 2 else row_major(rank)


def dense_strides(shape: Shape, order: list[int]) -> list[int]:
    inner = [order[: order.index(axis)] for axis in range(len(shape))]
    return [math.prod(max(shape[axis], 1) for axis in axes) for axes in inner]


def random_strides(chooser: random.Random, shape: Shape, may_reverse: bool = True) -> list[int]:
    rank = len(shape)
    shuffled = chooser.sample(range(rank), rank)
    order = chooser.choice([row_major(rank), row_major(rank), channels_last(rank), shuffled])
    if chooser.random() < 0.6:
        return dense_strides(shape, order)
    strides, reach = [0] * rank, 1
    for axis in order:
        stride = reach + chooser.choice([0, 0, 0, 1, min(reach, 50)])
        reach += max(shape[axis] - 1, 0) * stride
        strides[axis] = -stride if may_reverse and chooser.random() < 0.25 else stride
    return strides


@dataclass(eq=False)
class Memory:
    """A buffer that holds one or more tensors, with NaN in the gaps."""

    size: int = 0
    data: Any = None

    def allocate(self, misalignment: int) -> None:
        self.data = np.full(self.size + MARGIN + misalignment, 0xFF, np.uint8)[misalignment:]


@dataclass(eq=False)
class Placed:
    dtype: Any
    shape: Shape
    strides: Shape
    memory: Memory = field(default_factory=Memory)
    # The byte of `memory` where the lowest element starts.
    start: int = MARGIN
    is_read_only: bool = False

    def __post_init__(self) -> None:
        size = self.dtype.itemsize
        steps = zip(self.shape, self.strides, strict=True) if math.prod(self.shape) else ()
        reaches = [(count - 1) * stride * size for count, stride in steps]
        self.first = self.start - sum(reach for reach in reaches if reach < 0)
        self.end = self.start + sum(map(abs, reaches)) + size
        self.memory.size = max(self.memory.size, self.end)

    @staticmethod
    def at(address: int, dtype: Any, shape: Shape, strides: Shape) -> "Placed":
        placed = Placed(dtype, shape, strides, start=0)
        buffer = (ctypes.c_uint8 * placed.end).from_address(address - placed.first)
        placed.memory.data = np.frombuffer(buffer, np.uint8)
        return placed

    def address(self) -> int:
        return self.memory.data.ctypes.data + self.first

    def bits(self, data: Any = None) -> Any:
        size = self.dtype.itemsize
        data = self.memory.data if data is None else data
        strides = [stride * size for stride in self.strides] if math.prod(self.shape) else None
        return np.ndarray(self.shape, f"i{size}", data, self.first, strides)

    def write(self, x: Tensor, true: int) -> None:
        bits = x.view(BITS[x.dtype.itemsize]).numpy()
        self.bits()[...] = bits * np.int8(true) if x.dtype == BOOL else bits

    def read(self) -> Tensor:
        bits = torch.from_numpy(self.bits().copy())
        return bits != 0 if self.dtype == BOOL else bits.view(self.dtype)

    def order(self) -> list[int]:
        """The axes that move through memory, from the innermost out."""
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        return sorted(moving, key=lambda axis: abs(self.strides[axis]))

    def is_dense(self, order: list[int]) -> bool:
        wanted = dense_strides(self.shape, order + [a for a in self.axes() if a not in order])
        steps = zip(self.shape, self.strides, wanted, strict=True)
        return 0 in self.shape or all(size == 1 or got == want for size, got, want in steps)

    def axes(self) -> list[int]:
        return row_major(len(self.shape))

    def is_row_major(self) -> bool:
        return self.is_dense(self.axes())

    def is_channels_last(self, has_batch: bool = True) -> bool:
        if has_batch:
            return self.is_dense(channels_last(len(self.shape)))
        return self.is_dense([axis - 1 for axis in channels_last(len(self.shape) + 1) if axis != 0])


def has_layout(layout: str, y: Placed, models: list[Placed]) -> bool:
    """Whether a new result follows its rule. Rule `dense` has all inputs as its models."""
    if 0 in y.shape:
        return True
    if layout in ("view", "broadcast", "read-only view"):
        x = models[0]
        inside = 0 <= y.address() - x.memory.data.ctypes.data - x.start < x.end - x.start
        return inside and y.is_read_only == (x.is_read_only or layout != "view")
    if layout == "view or copy":
        return has_layout("view", y, models) or has_layout("row-major", y, models)
    if y.is_read_only or not y.is_dense(y.order()):
        return False
    if layout == "like":
        theirs, ours = models[0].order(), y.order()
        same = [axis for axis in ours if axis in theirs] == [a for a in theirs if a in ours]
        return same or 0 in models[0].shape or len(y.shape) != len(models[0].shape)
    all_row_major = all(x.is_row_major() and 0 not in x.shape for x in models)
    if layout in ("image", "lone image"):
        has_batch = layout == "image"
        if all(x.is_channels_last(has_batch) for x in models):
            return y.is_channels_last(has_batch) or any(x.is_row_major() for x in models)
        return y.is_row_major() or not all_row_major
    return {
        "row-major": y.is_row_major(),
        "frames": layout == "frames"
        and y.is_dense([*(y.axes()[i] for i in (0, 2, 1)), *y.axes()[3:]]),
        "channels-last": y.is_channels_last(),
        "dense": y.is_row_major() or not all_row_major,
    }[layout]
