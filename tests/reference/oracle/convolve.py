"""Convolution on plain tensors."""

import math
from typing import Any

import torch.nn.functional as F
from case import Case, cases
from expect import F32, F64, magnitude, wide
from images import convolved, image_result, with_outlier
from products import activated, activation_options, has_zero_slope

# The rank, and whether it is transposed.
KINDS = {
    "convolve1d": (1, False),
    "convolve2d": (2, False),
    "convolve_depthwise": (2, False),
    "convolve_winograd": (2, False),
    "convolve_transposed1d": (1, True),
    "convolve_transposed2d": (2, True),
    "convolve_transposed_winograd": (2, True),
}


def channels(c: Case) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of one."""
    if "winograd" in c.name:
        least = 193 if c.chance(0.1) else 16
        return 1, least + c.size(40), least + c.size(40)
    if "depthwise" in c.name or c.chance(0.1):
        return c.size(70, 1), 1, c.pick(1, 1, 1, 2)
    if c.chance(0.1):
        return c.size(9, 2), c.pick(4, 8), c.pick(4, 8)
    return c.pick(1, 1, 1, 2, 3), c.size(40, 1), c.size(40, 1)


@cases(KINDS)
def convolve(c: Case, rank: int, is_transposed: bool) -> Any:
    def each(*choices: int) -> list[int]:
        return [c.pick(*choices) for _ in range(rank)]

    groups, inputs, outputs = channels(c)
    window, stride, dilation = each(1, 2, 3, 3, 3, 5, 7), each(1, 1, 2, 3), each(1, 1, 1, 2, 3)
    if "winograd" in c.name:
        window, stride, dilation = [3, 3], [1, 1], [1, 1]
    before, after = each(0, 1, 1, 2), each(0, 1, 1, 3)
    extra = [
        c.between(0, max(pair) - 1) * is_transposed for pair in zip(stride, dilation, strict=True)
    ]
    sizes = []
    for axis in range(rank):
        spare = dilation[axis] * (window[axis] - 1) + 1 - before[axis] - after[axis]
        least = c.unless_spoiled(1 - spare // stride[axis] if is_transposed else spare, 1)
        sizes.append(max(least, 1) - 1 + c.size(200 // rank**4, 1))
    dtype = c.dtype([F32, F32, F64])
    x = c.loose(dtype, [*c.pick([1], [c.size(3)], [2], []), groups * inputs, *sizes], "special")
    x = with_outlier(c, x, 1e8, -1e20) if c.chance(0.2) else x
    pair = [groups * inputs, outputs] if is_transposed else [groups * outputs, inputs]
    weight = c.tensor(dtype, [*pair, *window], "finite", c.pick(1, 0.1))
    weight = with_outlier(c, weight, math.inf, math.nan) if c.chance(0.15) else weight
    bias = c.loose(dtype, [groups * outputs]) if c.chance(0.7) else None
    activation, is_direct = activation_options(c), c.chance(0.2)
    options = activation | {
        "stride": c.unless_spoiled(stride, [-1] * rank),
        "dilation": dilation,
        "padding_before": before,
        "padding_after": after,
        "output_padding": extra,
        "groups": c.unless_spoiled(groups, -1),
        "flags": c.flags(
            TL_CONV_TRANSPOSED=is_transposed,
            TL_CONV_NO_WINOGRAD=is_direct,
            TL_CONV_SLOPED=has_zero_slope(activation),
        ),
    }
    c.call("tl_convolve", x, weight, bias, options, image_result(x, rank))

    c.refuse(any(t is not None and t.dtype != x.dtype for t in (weight, bias)), "dtypes differ")
    c.refuse(x.dtype not in (F32, F64), "x is not f32 or f64")
    y = convolved(wide(x), wide(weight), wide(bias), options)
    c.refuse(0 in y.shape[-rank:], "the result has no pixels")
    size = convolved(magnitude(x), magnitude(weight), magnitude(bias), options)
    suits_winograd = [window, stride, dilation] == [[3, 3], [1, 1], [1, 1]] and dtype == F32
    suits_winograd &= not is_direct and groups * min(inputs, outputs) >= 16
    if suits_winograd and max(inputs, outputs) > 1:
        c.shared_error = 16  # in a weight's gradient, every pixel of a tile meets every tap
    if suits_winograd and groups == 1:
        # As for a layer, every pixel of a tile but an outlier meets every weight.
        pixel = magnitude(x).where(x.abs() < 100, 0).mean((-2, -1), keepdim=True)
        taps = magnitude(weight).nan_to_num(0, 0, 0).sum((2, 3), keepdim=True)
        size = size + F.conv2d(pixel, taps.transpose(0, 1) if is_transposed else taps)
    return activated(options, y, dtype, (1 + c.sums(inputs * math.prod(window) + 2)) * size)
