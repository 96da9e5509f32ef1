"""Cases of the operators that create, reshape, move, gather and scatter elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from cases import BF16, BOOL, DTYPES, F32, FLOATS, I32, I64, Array, Case, Draw, family, node
from onnx import helper

EMPTY = 0.04


def ints(values: Any, dtype: Any = I64) -> Array:
    return np.array(values, dtype)


def data(d: Draw, name: str, least: int = 1, most: int = 4, empty: float = EMPTY) -> Array:
    # ONNX Runtime lacks these two for bf16, and the reference does not clamp their bounds.
    among = [t for t in DTYPES if t != BF16 or name not in ("Shape", "Slice")]
    return d.tensor(d.shape(least, most, empty=empty), d.dtype(name, among=among))


def some_axes(d: Draw, rank: int, among: Sequence[int] | None = None) -> list[int]:
    among = range(rank) if among is None else among
    return [a - rank * (d.axis(2) < 0) for a in d.sample(among, d.randint(1, len(among)))]


def listed(
    d: Draw, name: str, x: Array, key: str, values: Any, outputs: int = 1, **more: Any
) -> Case:
    """A node whose list is an attribute in older opsets, and an input in newer ones."""
    if d.has(name, key):
        return node(d, name, [x], outputs, **{key: values}, **more)
    return node(d, name, [x, None if values is None else ints(values)], outputs, **more)


def indices(d: Draw, shape: Sequence[int], size: int, dtype: Any = None) -> Array:
    return d.tensor(shape, dtype or d.choice([I32, I64]), -size * (d.opset >= 11), size - 1)


@family("Shape")
def shape_of(d: Draw) -> Case:
    bounds = {key: d.maybe(d.randint(-6, 6)) for key in ("start", "end") if d.opset >= 15}
    return node(d, "Shape", [data(d, "Shape", 0)], 1, **bounds)


@family("Size")
def size_of(d: Draw) -> Case:
    return node(d, "Size", [data(d, "Size", 0)])


@family("Reshape")
def reshape(d: Draw) -> Case:
    x = data(d, "Reshape")
    kept = d.randint(0, x.ndim)
    rest = d.sample([*x.shape[kept:], 1], x.ndim - kept + 1)
    if 0 in rest and d.opset >= 14:
        return node(d, "Reshape", [x, ints([*x.shape[:kept], *rest])], allowzero=1)
    if 0 in rest:
        return node(d, "Reshape", [x, ints([-1])])
    expected = x.reshape(*x.shape[:kept], *rest)
    if d.chance():
        rest[d.randrange(len(rest))] = -1
    case = node(d, "Reshape", [x, ints([0] * kept + rest)])
    return case if x.size else case.giving(expected)


@family("Flatten")
def flatten(d: Draw) -> Case:
    x = data(d, "Flatten")
    return node(d, "Flatten", [x], axis=d.maybe(x.ndim if d.chance(0.2) else d.axis(x.ndim)))


@family("Squeeze")
def squeeze(d: Draw) -> Case:
    x = data(d, "Squeeze", 0)
    x = np.expand_dims(x, d.randint(0, x.ndim))
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return listed(d, "Squeeze", x, "axes", d.maybe(some_axes(d, x.ndim, ones)))


@family("Unsqueeze")
def unsqueeze(d: Draw) -> Case:
    x, added = data(d, "Unsqueeze", 0), d.randint(1, 4)
    rank = x.ndim + added
    axes = [a - rank * (d.axis(2) < 0) for a in d.sample(range(rank), added)]
    return listed(d, "Unsqueeze", x, "axes", axes).giving(np.expand_dims(x, tuple(axes)))


@family("Transpose")
def transpose(d: Draw) -> Case:
    x = data(d, "Transpose", 1, 6)
    return node(d, "Transpose", [x], perm=d.maybe(d.sample(range(x.ndim), x.ndim)))


@family("Expand")
def expand(d: Draw) -> Case:
    shape = d.shape(empty=EMPTY)
    a, b = ([1 if d.chance() else n for n in shape[d.randint(0, len(shape)) :]] for _ in range(2))
    return node(d, "Expand", [d.tensor(a, d.dtype("Expand")), ints(b)])


@family("Tile")
def tile(d: Draw) -> Case:
    x = data(d, "Tile")
    return node(d, "Tile", [x, ints(d.shape(x.ndim, x.ndim, 3, EMPTY))])


@family("Slice")
def slice_of(d: Draw) -> Case:
    x, dtype = data(d, "Slice"), d.choice([I32, I64]) if d.opset >= 10 else I64
    axes = d.maybe(some_axes(d, x.ndim))
    count = len(axes) if axes else d.randint(1, x.ndim)
    lowest, highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    # ONNX Runtime takes the highest end to mean "through the first element" in a backward slice.
    starts, ends = (
        [
            d.choice([lowest, highest - 1]) if d.chance(0.3) else d.randint(-7, 7)
            for _ in range(count)
        ]
        for _ in range(2)
    )
    if d.opset < 10:
        return node(d, "Slice", [x], starts=starts, ends=ends, axes=axes)
    steps = d.maybe([d.choice([1, 1, 2, 3, -1, -1, -2, 1000, -1000]) for _ in range(count)])
    lists = [None if v is None else ints(v, dtype) for v in (starts, ends, axes, steps)]
    return node(d, "Slice", [x, *lists])


@family("Split")
def split(d: Draw) -> Case:
    shape, parts = d.shape(1, 4), d.randint(1, 4)
    axis, sizes = d.axis(len(shape)), d.maybe(d.shape(parts, parts, empty=0.1), 0.5)
    shape[axis] = sum(sizes) if sizes else parts * shape[axis]
    more = {"num_outputs": parts} if d.opset >= 18 and not sizes else {}
    if more:
        shape[axis] -= d.randrange(min(parts, shape[axis] // parts))
    return listed(
        d, "Split", d.tensor(shape, d.dtype("Split")), "split", sizes, parts, axis=axis, **more
    )


@family("Concat")
def concat(d: Draw) -> Case:
    shape, dtype = d.shape(1, 4, empty=EMPTY), d.dtype("Concat")
    axis, parts = d.axis(len(shape)), []
    for size in d.shape(1, 5, empty=0.2):
        shape[axis] = size
        parts.append(d.tensor(shape, dtype))
    return node(d, "Concat", parts, axis=axis)


@family("Pad")
def pad(d: Draw) -> Case:
    mode: Any = d.choice(["constant", "reflect", "edge", "wrap"][: 3 + (d.opset >= 19)])
    x = data(d, "Pad", empty=EMPTY * (mode == "constant"))
    axes = d.maybe(some_axes(d, x.ndim), 0.5) if d.opset >= 18 else None
    along = axes or list(range(x.ndim))
    pads = [d.randint(-(max(x.shape[a] - 1, 0) // 2), d.choice([0, 2, 12])) for a in along * 2]
    value = d.maybe(d.tensor([], x.dtype))
    # ONNX Runtime cannot reflect twice, and the reference cannot crop.
    crops, widths = [slice(None)] * x.ndim, [(0, 0)] * x.ndim
    for a, before, after in zip(along, pads, pads[len(along) :], strict=False):
        crops[a] = slice(max(-before, 0), x.shape[a] + min(after, 0))
        widths[a] = (max(before, 0), max(after, 0))
    fill: Any = {"constant_values": value} if mode == "constant" and value is not None else {}
    if d.opset < 11:
        case = node(
            d, "Pad", [x], pads=pads, mode=mode, value=None if value is None else float(value)
        )
    else:
        case = node(
            d, "Pad", [x, ints(pads), value, None if axes is None else ints(axes)], mode=mode
        )
    if max(pads) <= 2 and mode in ("constant", "edge") and x.dtype == F32 and x.size:
        return case
    y = x[tuple(crops)]
    if mode not in ("reflect", "wrap"):
        return case.giving(np.pad(y, widths, mode, **fill))
    # NumPy 1 loses the period where the two sides differ.
    for axis, (before, after) in enumerate(widths):
        n = y.shape[axis]
        period = [*range(n), *(range(n - 2, 0, -1) if mode == "reflect" else [])]
        y = y.take([period[i % len(period)] for i in range(-before, n + after)], axis)
    return case.giving(y)


@family("CenterCropPad")
def center_crop_pad(d: Draw) -> Case:
    x = data(d, "CenterCropPad", empty=0)
    axes = d.maybe(some_axes(d, x.ndim))
    count = len(axes) if axes else x.ndim
    return node(d, "CenterCropPad", [x, ints(d.shape(count, count, 8))], axes=axes)


@family("Trilu")
def trilu(d: Draw) -> Case:
    k = d.maybe(ints(d.randint(-6, 6)))
    return node(d, "Trilu", [data(d, "Trilu", 2), k], upper=d.maybe(d.randrange(2)))


@family("DepthToSpace")
def depth_to_space(d: Draw) -> Case:
    (n, c, h, w), block = d.shape(4, 4, 3), d.randint(1, 3)
    x = d.tensor([n, c * block * block, h, w], d.dtype("DepthToSpace"))
    mode = d.maybe(d.choice(["DCR", "CRD"])) if d.opset >= 11 else None
    return node(d, "DepthToSpace", [x], blocksize=block, mode=mode)


@family("SpaceToDepth")
def space_to_depth(d: Draw) -> Case:
    (n, c, h, w), block = d.shape(4, 4, 3), d.randint(1, 3)
    x = d.tensor([n, c, h * block, w * block], d.dtype("SpaceToDepth"))
    return node(d, "SpaceToDepth", [x], blocksize=block)


@family("ReverseSequence")
def reverse_sequence(d: Draw) -> Case:
    x, batch = data(d, "ReverseSequence", 2, empty=0), d.randrange(2)
    lengths = d.tensor([x.shape[batch]], I64, 0, x.shape[1 - batch])
    case = node(d, "ReverseSequence", [x, lengths], batch_axis=batch, time_axis=1 - batch)
    # ONNX Runtime leaves a sequence of length 0 unwritten, and the reference lacks the operator.
    y = np.moveaxis(x, batch, 0).copy()
    for sequence, length in zip(y, lengths, strict=True):
        sequence[:length] = sequence[:length][::-1].copy()
    return case if lengths.all() else case.giving(np.moveaxis(y, 0, batch))


@family("Gather")
def gather(d: Draw) -> Case:
    x = data(d, "Gather", empty=0)
    axis = d.axis(x.ndim)
    return node(d, "Gather", [x, indices(d, d.shape(0, 3, 3, EMPTY), x.shape[axis])], axis=axis)


@family("GatherElements")
def gather_elements(d: Draw) -> Case:
    x = data(d, "GatherElements", empty=0)
    axis, shape = d.axis(x.ndim), [d.randint(1, size) for size in x.shape]
    shape[axis] = d.randint(1, 7)
    at = indices(d, shape, x.shape[axis])
    case = node(d, "GatherElements", [x, at], axis=axis)
    cover = [slice(size) for size in shape]
    cover[axis] = slice(None)
    return case if x.dtype == F32 else case.giving(np.take_along_axis(x[tuple(cover)], at, axis))


def tuples(d: Draw, shape: Sequence[int], sizes: Sequence[int]) -> Array:
    return np.stack([indices(d, shape, size, I64) for size in sizes], -1)


@family("GatherND")
def gather_nd(d: Draw) -> Case:
    x = data(d, "GatherND", empty=0)
    batch = d.randrange(x.ndim) if d.opset >= 12 else 0
    at = tuples(
        d, [*x.shape[:batch], *d.shape(0, 2)], x.shape[batch : d.randint(batch + 1, x.ndim)]
    )
    return node(d, "GatherND", [x, at], batch_dims=batch or None)


def reduction(d: Draw) -> str | None:
    """The reference answers where ONNX Runtime cannot, as for 16-bit floats."""
    names = ["add", "mul", "min", "max"][: 4 if d.opset >= 18 else 2]
    return d.choice(names) if d.opset >= 16 and d.chance(0.7) else None


@family("ScatterElements")
def scatter_elements(d: Draw) -> Case:
    name = "Scatter" if d.opset < 11 else "ScatterElements"
    x = data(d, name, 1, 3, 0)
    axis = d.axis(x.ndim)
    at = indices(d, [d.randint(1, size) for size in x.shape], x.shape[axis])
    return node(d, name, [x, at, d.tensor(at.shape, x.dtype)], axis=axis, reduction=reduction(d))


family("Scatter", until=10)(scatter_elements)


@family("ScatterND")
def scatter_nd(d: Draw) -> Case:
    x = data(d, "ScatterND", empty=0)
    depth, how = d.randint(1, x.ndim), reduction(d)
    at = tuples(d, d.shape(0, 2), x.shape[:depth])
    if how is None:
        count = math.prod(x.shape[:depth])
        distinct = d.sample(range(count), d.randint(1, count))
        at = np.stack(np.unravel_index(distinct, x.shape[:depth]), -1).astype(I64)
    updates = d.tensor([*at.shape[:-1], *x.shape[depth:]], x.dtype)
    return node(d, "ScatterND", [x, at, updates], reduction=how)


@family("TensorScatter")
def tensor_scatter(d: Draw) -> Case:
    x, circular = data(d, "TensorScatter", 2, empty=0), d.chance()
    axis = d.randrange(1, x.ndim)
    # The reference wraps the axes before `axis` too, if they are longer.
    x = x[(slice(x.shape[axis]),) * axis] if circular else x
    shape = list(x.shape)
    shape[axis] = d.randint(1, shape[axis])
    starts = d.maybe(d.tensor([shape[0]], I64, 0, 20 if circular else x.shape[axis] - shape[axis]))
    mode = "circular" if circular else None
    return node(d, "TensorScatter", [x, d.tensor(shape, x.dtype), starts], axis=axis, mode=mode)


@family("Compress")
def compress(d: Draw) -> Case:
    x = data(d, "Compress")
    axis = d.maybe(d.axis(x.ndim))
    condition = d.tensor([d.randint(0, x.size if axis is None else x.shape[axis])], BOOL)
    return node(d, "Compress", [x, condition], axis=axis)


@family("NonZero")
def non_zero(d: Draw) -> Case:
    return node(d, "NonZero", [d.tensor(d.shape(1, empty=EMPTY), BOOL).astype(d.dtype("NonZero"))])


@family("OneHot")
def one_hot(d: Draw) -> Case:
    depth = d.randint(1, 5)
    at = indices(d, d.shape(1, 3), depth).astype(d.choice([I64, I32, F32]))
    values = d.tensor([2], d.choice([F32, I64, I32]))
    classes = np.array(depth if d.chance() else [depth], d.choice([I64, I32, F32]))
    axis = d.maybe(d.axis(at.ndim + 1))
    hot = (np.mod(at, depth)[..., None] == np.arange(depth)).astype(I64)
    expected = np.moveaxis(values[hot], -1, -1 if axis is None else axis)
    return node(d, "OneHot", [at, classes, values], axis=axis).giving(expected)


@family("Unique")
def unique(d: Draw) -> Case:
    x = d.tensor(d.shape(1, 3, 4), I32, 0, 1 + 3 * d.chance()).astype(d.choice([F32, I64, np.int8]))
    axis, is_sorted = d.maybe(d.axis(x.ndim)), d.maybe(d.randrange(2))
    return node(d, "Unique", [x], d.randint(1, 4), axis=axis, sorted=is_sorted)


@family("ConstantOfShape")
def constant_of_shape(d: Draw) -> Case:
    value = d.maybe(d.tensor([1], d.dtype("ConstantOfShape", "T2")))
    return node(d, "ConstantOfShape", [ints(d.shape(empty=0.1))], value=value)


@family("Range")
def range_of(d: Draw) -> Case:
    dtype = d.dtype("Range")
    unit = 0.25 if dtype in FLOATS else 1
    numbers = [d.randint(-20, 20), d.randint(-20, 20), d.choice([-3, -1, 1, 2, 7])]
    return node(d, "Range", [np.array(n * unit, dtype) for n in numbers])


@family("EyeLike")
def eye_like(d: Draw) -> Case:
    x = d.tensor(d.shape(2, 2, empty=EMPTY), d.dtype("EyeLike", "T1"))
    dtype = d.maybe(helper.np_dtype_to_tensor_dtype(d.dtype("EyeLike", "T2")))
    return node(d, "EyeLike", [x], dtype=dtype, k=d.maybe(d.randint(-6, 6)))


@family("Dropout", since=12)
def dropout(d: Draw) -> Case:
    x = d.tensor(d.shape(1, 3, 12), F32)
    inputs = [x, np.array(d.choice([0, 0.25, 0.5]), F32), np.array(d.chance(0.7))]
    # A seed gives the reference's mask. ONNX Runtime has another generator.
    return node(d, "Dropout", inputs, 2, seed=d.randrange(1000)).by_reference()


@family("TfIdfVectorizer")
def tf_idf(d: Draw) -> Case:
    pool: list[int] = []
    starts, count = [], 0
    for length in (1, 2, 3):
        starts.append(len(pool))
        grams = sorted({tuple(d.choices(range(3), k=length)) for _ in range(d.randint(1, 6))})
        pool += [token for gram in d.sample(grams, len(grams)) for token in gram]
        count += len(grams)
    shortest = d.randint(1, 3)
    return node(
        d,
        "TfIdfVectorizer",
        [d.tensor(d.shape(1, 2, 12), d.choice([I32, I64]), 0, 3)],
        mode=d.choice(["TF", "IDF", "TFIDF"]),
        min_gram_length=shortest,
        max_gram_length=d.randint(shortest, 3),
        max_skip_count=d.randint(0, 4),
        ngram_counts=starts,
        ngram_indexes=d.sample(range(count), count),
        pool_int64s=pool,
        weights=d.maybe([d.random() for _ in range(count)]),
    )
