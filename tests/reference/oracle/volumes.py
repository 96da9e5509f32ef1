"""3-D convolution and pooling, and grid sampling."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from case import Case, cases
from expect import F32, F64, FLOATS, equal, magnitude, near, wide
from images import convolved, image, image_result, with_outlier


@cases({"convolve3d": False, "convolve_transposed3d": True})
def convolve(c: Case, is_transposed: bool) -> Any:
    def each(*choices: int) -> list[int]:
        return [c.pick(*choices) for _ in range(3)]

    groups, inputs, outputs = c.pick(1, 1, 2, 3), c.size(20, 1), c.size(20, 1)
    window, stride, dilation = each(1, 2, 3, 3, 4), each(1, 1, 2, 3), each(1, 1, 1, 2)
    if c.chance(0.15):
        groups, inputs, outputs = c.size(40, 2), 1, 1
    elif c.chance(0.15):  # for Winograd
        groups, inputs, outputs = 1, 16 + c.size(9), 16 + c.size(9)
        window[1:], stride[1:], dilation[1:] = [3, 3], [1, 1], [1, 1]
    before, after = each(0, 1, 1, 2), each(0, 1, 1, 3)
    extra = [c.between(0, max(p) - 1) * is_transposed for p in zip(stride, dilation, strict=True)]
    sizes = []
    for axis in range(3):
        spare = dilation[axis] * (window[axis] - 1) + 1 - before[axis] - after[axis]
        least = c.unless_spoiled(1 - spare // stride[axis] if is_transposed else spare, 1)
        sizes.append(max(least, 1) - 1 + c.size(8, 1))
    dtype = c.dtype([F32, F32, F64])
    x = c.loose(dtype, [*c.pick([1], [c.size(3)], [2], []), groups * inputs, *sizes], "special")
    pair = [groups * inputs, outputs] if is_transposed else [groups * outputs, inputs]
    weight = c.tensor(dtype, [*pair, *window], "finite", c.pick(1, 0.1))
    weight = with_outlier(c, weight, math.inf, math.nan) if c.chance(0.15) else weight
    bias = c.loose(dtype, [groups * outputs]) if c.chance(0.7) else None
    is_direct = c.chance(0.2)
    options: dict[str, Any] = {
        "stride": c.unless_spoiled(stride, [-1, 1, 1]),
        "dilation": dilation,
        "padding_before": before,
        "padding_after": after,
        "output_padding": extra,
        "groups": c.unless_spoiled(groups, -1),
        "flags": c.flags(TL_CONV_TRANSPOSED=is_transposed, TL_CONV_NO_WINOGRAD=is_direct),
    }
    c.call("tl_convolve_3d", x, weight, bias, options, image_result(x, 3))
    y = convolved(wide(x), wide(weight), wide(bias), options)
    c.refuse(0 in y.shape[-3:], "the result has no pixels")
    size = convolved(magnitude(x), magnitude(weight), magnitude(bias), options)
    if [window[1:], stride[1:], dilation[1:]] == [[3, 3], [1, 1], [1, 1]] and not is_direct:
        # In Winograd's algorithm, every pixel of a tile meets every weight.
        c.shared_error = 16
        size = size + size.nan_to_num(0, 0, 0).amax((-2, -1), keepdim=True)
    return near(y, dtype, (1 + c.sums(inputs * math.prod(window) + 2)) * size)


@cases({"max_pool3d": "max", "average_pool3d": "average"})
def pooling(c: Case, kind: str) -> Any:
    window = [c.unless_spoiled(c.pick(1, 2, 2, 3, 3, 4), 0) for _ in range(3)]
    stride = c.pick(window, [c.between(1, 3) for _ in window])
    padding = [c.unless_spoiled(c.between(0, size // 2), size // 2 + 1, -1) for size in window]
    dilation = [c.pick(1, 1, 2) if kind == "max" else 1 for _ in window]
    is_ceil, excludes = c.chance(0.5), kind == "average" and c.chance(0.5)
    reaches = [d * (w - 1) for w, d in zip(window, dilation, strict=True)]
    x = image(c, FLOATS, [max(reach, 0) + c.size(8, 1) for reach in reaches], True, "special")
    x = x.round() if x.dtype in FLOATS and c.chance(0.3) else x  # for ties
    flags = c.flags(TL_POOLING_CEIL=is_ceil, TL_POOLING_EXCLUDE_PADDING=excludes)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "flags": flags}
    c.call(f"tl_{kind}_pool_3d", x, window, options, image_result(x, 3))
    if kind == "max":
        return equal(F.max_pool3d(wide(x), window, stride, padding, dilation, is_ceil).to(x.dtype))
    y, size = (
        F.avg_pool3d(z, window, stride, padding, is_ceil, not excludes)
        for z in (wide(x), magnitude(x))
    )
    return near(y, x.dtype, c.sums(math.prod(window) + 2) * size)


@cases({"grid_sample2d": 2, "grid_sample3d": 3})
def grid_sample(c: Case, rank: int) -> Any:
    mode = c.pick("bilinear", "nearest", *["bicubic"] * (rank == 2))
    padding, aligns = c.pick("zeros", "border", "reflection"), c.chance(0.5)
    batch, sides = c.size(3), [c.size(40 // rank, 1) for _ in range(rank)]
    x = c.tensor(c.dtype(FLOATS), [batch, c.size(40, 1), *sides], "finite")
    points = [c.size(40 // rank) for _ in range(rank)]
    # Sixteenths give exact coordinates, so that a point on a kink or a tie is there in any dtype.
    is_exact = mode == "nearest" or c.is_gradient or c.chance(0.3)
    spoiled = c.unless_spoiled([batch, *points, rank], [batch + 1, *points, rank], [batch, *points])
    grid = c.tensor(F64, spoiled, "finite", c.pick(0.5, 1, 3))
    grid = ((grid * 16).round() / 16 if is_exact else grid).to(x.dtype)
    options = {
        "mode": f"TL_GRID_{mode.upper()}",
        "padding_mode": f"TL_GRID_PADDING_{padding.upper()}",
        "flags": c.flags(TL_GRID_ALIGN_CORNERS=aligns),
    }
    c.call("tl_grid_sample", x, grid, options, image_result(x, rank))
    y = F.grid_sample(wide(x), wide(grid), mode, padding, aligns)
    c.shared_error = 16
    # A coordinate is rounded at its own size, and moves the value by the slope times that.
    largest = magnitude(x).detach().amax([*range(2, x.dim())], keepdim=True)
    reach = 0 if is_exact else (magnitude(grid).amax(-1)[:, None] + 1) * sum(sides)
    return near(
        y, x.dtype, (0 if mode == "nearest" else 8 + 2 * reach) * largest * torch.ones_like(y)
    )
