"""Convolution, pooling and resizing."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from case import Call, Case, Result, cases
from expect import DTYPES, F32, FLOATS, equal, magnitude, near, wide
from products import activated, activation_options, has_zero_slope, prepared, residual_for
from torch import Tensor


def image_result(x: Tensor, rank: int) -> Result:
    return Result("image" if x.dim() == rank + 2 else "lone image", [x])


def chosen_options(c: Case, defaults: dict[str, Any], **values: Any) -> dict[str, Any]:
    """The options, less most of those that are at their defaults."""
    return {k: x for k, x in values.items() if x != defaults.get(k) or c.chance(0.2)}


def with_outlier(c: Case, x: Tensor, *values: float) -> Tensor:
    if x.dtype in FLOATS and x.numel() and not c.is_gradient:
        x = x.clone(memory_format=torch.contiguous_format)
        x.view(-1)[c.between(0, x.numel() - 1)] = c.pick(*values)
    return x


def convolved(x: Tensor, weight: Tensor, bias: Any, geometry: dict[str, Any]) -> Tensor:
    rank = weight.dim() - 2
    common = {name: geometry[name] for name in ("stride", "dilation", "groups")}
    sides = [*zip(geometry["padding_before"], geometry["padding_after"], strict=True)][::-1]
    if "TRANSPOSED" not in geometry["flags"]:
        padded = F.pad(x, [amount for pair in sides for amount in pair])
        return getattr(F, f"conv{rank}d")(padded, weight, bias, **common)
    # PyTorch crops both sides alike, so it crops what they share.
    shared = [min(pair) for pair in sides[::-1]]
    common.update(padding=shared, output_padding=geometry["output_padding"])
    y = getattr(F, f"conv_transpose{rank}d")(x, weight, bias, **common)
    return F.pad(y, [min(pair) - amount for pair in sides for amount in pair])


def norm_options(c: Case, dtype: Any, channels: int) -> dict[str, Any]:
    names = ["mean", "variance", *["weight"] * c.chance(0.7), *["bias"] * c.chance(0.7)]
    options = {f"norm_{name}": c.tensor(dtype, [channels], "finite") for name in names}
    options["norm_variance"] = (wide(options["norm_variance"]).abs() + 0.1).to(dtype)
    return options | c.pick({}, {"norm_eps": 0.01})


def normalised(options: dict[str, Any], rank: int, y: Tensor, size: Tensor) -> tuple[Any, Any]:
    mean, variance, weight, bias = (
        wide(options.get(f"norm_{name}", torch.tensor(absent))).reshape(-1, *[1] * rank)
        for name, absent in (("mean", 0), ("variance", 1), ("weight", 1), ("bias", 0))
    )
    scale = weight / (variance + options.get("norm_eps", 1e-5)).sqrt()
    return (y - mean) * scale + bias, (size + mean.abs()) * scale.abs() + bias.abs()


# The rank, and whether it is transposed.
CONVOLUTIONS = {
    "conv1d": (1, False),
    "conv2d": (2, False),
    "depthwise_conv2d": (2, False),
    "winograd_conv2d": (2, False),
    "conv_transpose1d": (1, True),
    "conv_transpose2d": (2, True),
}


@cases(CONVOLUTIONS)
def convolution(c: Case, rank: int, is_transposed: bool) -> Any:
    def each(*choices: int) -> list[int]:
        return c.pick([c.pick(*choices)] * rank, [c.pick(*choices) for _ in range(rank)])

    groups, inputs, outputs = c.pick(1, 1, 1, 2, 3), c.size(48, 1), c.size(72, 1)
    window = each(1, 1, 2, 3, 3, 3, 5, 7)
    stride, dilation = each(1, 1, 1, 2, 2, 3), each(1, 1, 1, 2, 3)
    if "depthwise" in c.name or c.chance(0.1):
        groups, inputs, outputs = c.size(70, 1), 1, c.pick(1, 1, 1, 2)
    elif c.chance(0.1):
        groups, inputs, outputs = c.size(33, 2), c.pick(4, 4, 8, 16), c.pick(4, 4, 8)
    if "winograd" in c.name:
        least = 193 if c.chance(0.15) else 16
        groups, inputs, outputs = 1, least + c.size(50), least + c.size(60)
        window, stride, dilation = [3, 3], [1, 1], [1, 1]
    is_direct = c.chance(0.2)
    suits_winograd = [window, stride, dilation, groups] == [[3, 3], [1, 1], [1, 1], 1]
    is_winograd = suits_winograd and min(inputs, outputs) >= 16 and not (is_direct or is_transposed)
    before = each(0, 0, 1, 1, 2, 3)
    after = c.pick(before, before, each(0, 1, 2, 4))
    extra, sizes = [], []
    for axis in range(rank):
        extra.append(c.between(0, max(stride[axis], dilation[axis]) - 1) * is_transposed)
        reach = dilation[axis] * (window[axis] - 1) + 1 - before[axis] - after[axis]
        least = c.unless_spoiled(1 - reach // stride[axis] if is_transposed else reach, 1)
        sizes.append(max(least, 1) - 1 + c.size(100 if rank == 1 else 20, 1))
    shape = [*c.pick([1], [c.size(3)], [2], []), groups * inputs, *sizes]
    x = c.loose(c.dtype([F32]), shape, "special")
    x = with_outlier(c, x, 1e8, -1e20) if c.chance(0.2) else x
    channels = [groups * inputs, outputs] if is_transposed else [groups * outputs, inputs]
    weight = c.tensor(c.stored_dtype(), [*channels, *window], "finite", c.pick(1, 0.1))
    weight = with_outlier(c, weight, math.inf, -math.inf, math.nan) if c.chance(0.15) else weight
    bias = c.loose(weight.dtype, [groups * outputs]) if c.chance(0.7) else None
    activation = activation_options(c)
    geometry = {
        "stride": c.unless_spoiled(stride, [-1] * rank),
        "dilation": dilation,
        "padding_before": before,
        "padding_after": after,
        "output_padding": c.unless_spoiled(extra, [3 * is_transposed] * rank),
        "groups": c.unless_spoiled(groups, groups + 1, -1),
        "flags": c.flags(
            TL_CONV_TRANSPOSED=is_transposed,
            TL_CONV_NO_WINOGRAD=is_direct,
            TL_CONV_SLOPED=has_zero_slope(activation),
        ),
    }
    defaults: dict[str, Any] = dict.fromkeys(geometry, [0] * rank)
    defaults.update(stride=[1] * rank, dilation=[1] * rank, groups=1, flags="0")
    options = chosen_options(c, defaults, **geometry) | activation
    options |= norm_options(c, weight.dtype, groups * outputs) if c.chance(0.3) else {}
    layer = prepared(c, "conv", Call("tl_conv_create", weight, bias, options or None))
    c.call("tl_conv_forward", layer, x, None, image_result(x, rank))

    y = convolved(wide(x), wide(weight), wide(bias), geometry)
    c.refuse(0 in y.shape[-rank:], "the result has no pixels")
    size = convolved(magnitude(x), magnitude(weight), magnitude(bias), geometry)
    if is_winograd:
        # Every pixel of a tile meets every weight, even where the window sees only padding. An
        # outlier is allowed no part in that.
        pixel = magnitude(x).where(x.abs() < 100, 0).mean((-2, -1), keepdim=True)
        size = size + F.conv2d(pixel, magnitude(weight).sum((2, 3), keepdim=True))
    if "norm_mean" in options:
        y, size = normalised(options, rank, y, size)
    residual, term = residual_for(c, F32, y)
    c.call("tl_conv_forward", layer, x, residual, image_result(x, rank))
    error = (1 + c.sums(inputs * math.prod(window) + 2)) * (size + abs(term))
    return activated(options, y + term, F32, error)


def image(c: Case, dtypes: Any, sizes: list[int], may_lack_batch: bool, kind: str) -> Tensor:
    batch = c.pick([c.size(3)], [2], [] if may_lack_batch else [1])
    shape = [*batch, c.size(40, 1), *sizes]
    return c.tensor(c.dtype(dtypes), c.unless_spoiled(shape, sizes, [2, 2, *shape]), kind)


@cases({f"{kind}_pool{rank}d": (kind, rank) for kind in ("max", "average") for rank in (1, 2)})
def pooling(c: Case, kind: str, rank: int) -> Any:
    window = [c.unless_spoiled(c.pick(1, 2, 2, 3, 3, 4, 7), 0) for _ in range(rank)]
    stride = c.pick(window, [c.between(1, 4) for _ in window])
    padding = [c.unless_spoiled(c.between(0, size // 2), size // 2 + 1, -1) for size in window]
    dilation = [c.pick(1, 1, 2, 3) if kind == "max" else 1 for _ in window]
    is_ceil, excludes = c.chance(0.5), kind == "average" and c.chance(0.5)
    reaches = [d * (w - 1) - 2 * p for w, d, p in zip(window, dilation, padding, strict=True)]
    sizes = [max(reach - c.chance(0.1), 0) + c.size(80 // rank**2, 1) for reach in reaches]
    x = image(c, FLOATS, sizes, True, "special")
    x = x - 10 if x.dtype in FLOATS and c.chance(0.3) else x
    flags = c.flags(TL_POOLING_CEIL=is_ceil, TL_POOLING_EXCLUDE_PADDING=excludes)
    defaults = {"stride": window, "padding": [0] * rank, "dilation": [1] * rank, "flags": "0"}
    options = chosen_options(
        c, defaults, stride=stride, padding=padding, dilation=dilation, flags=flags
    )
    c.call(f"tl_{kind}_pool", x, window, options or None, image_result(x, rank))
    if kind == "max":
        pool = getattr(F, f"max_pool{rank}d_with_indices")
        y, taps = (
            pool(z, window, stride, padding, dilation, is_ceil)[0]
            for z in (wide(x), torch.ones(x.shape))
        )
        # Dilation can leave a window no pixel, and PyTorch gives its gradient to one outside it.
        return equal(y.where(taps == 1, y.detach()).to(x.dtype))
    pool = getattr(F, f"avg_pool{rank}d")
    y, size = (
        pool(z, window, stride, padding, is_ceil, not excludes) for z in (wide(x), magnitude(x))
    )
    return near(y, x.dtype, c.sums(math.prod(window) + 1) * size)


@cases({"adaptive_pool1d": 1, "adaptive_pool2d": 2})
def adaptive_pooling(c: Case, rank: int) -> Any:
    x = image(c, FLOATS, [c.size(100 // rank**2, 1) for _ in range(rank)], True, "special")
    sizes = c.pick([1] * rank, *[[c.unless_spoiled(c.size(12), -1) for _ in range(rank)]] * 3)
    c.call("tl_adaptive_average_pool", x, sizes, image_result(x, rank))
    c.refuse(x.dim() - rank not in (1, 2), "the rank does not fit")
    pool = getattr(F, f"adaptive_avg_pool{rank}d")
    y = pool(wide(x), sizes)
    if c.is_gradient and y.numel() == 0:  # where PyTorch's backward pass fails
        return (y.detach() + x.sum()).to(x.dtype)
    terms = math.prod(x.shape[-1 - i] // max(sizes[-1 - i], 1) + 2 for i in range(rank))
    return near(y, x.dtype, c.sums(terms) * pool(magnitude(x), sizes))


@cases({f"resize_{mode}": mode for mode in ("nearest", "nearest_exact", "bilinear")})
def resize(c: Case, mode: str) -> Any:
    blends = mode == "bilinear"
    old = [c.size(50, 1), c.size(50, 1)]
    x = image(c, FLOATS if blends else DTYPES, old, False, "finite" if blends else "special")
    sizes = [
        c.unless_spoiled(c.pick(c.size(60, 1), c.size(60, 1), size, 2 * size), 0) for size in old
    ]
    aligns, antialiases = (c.unless_spoiled(blends and c.chance(0.4), True) for _ in range(2))
    flags = c.flags(TL_RESIZE_ALIGN_CORNERS=aligns, TL_RESIZE_ANTIALIAS=antialiases)
    options = chosen_options(c, {"flags": "0"}, flags=flags)
    way, amounts = "size", list[float](sizes)
    if c.chance(0.3):
        scales = [c.pick(0.3, 0.5, 0.75, 1.0, 1.3, 1.5, 2.0, 2.2) for _ in old]
        sizes = [math.floor(size * scale) for size, scale in zip(old, scales, strict=True)]
        options.update(height_scale=scales[0], width_scale=scales[1])
        way, amounts = "scale_factor", scales
    settings = {
        "mode": mode.replace("_", "-"),
        "align_corners": aligns or None,
        "antialias": antialiases,
    }
    c.call("tl_resize", f"TL_RESIZE_{mode.upper()}", x, *sizes, options or None, image_result(x, 2))
    c.refuse(x.dim() != 4, "the rank is not 4")
    if blends:
        # A sample's position is known to an epsilon of the image's size.
        c.shared_error = 2 + sum(old)
        y = F.interpolate(wide(x), **{way: amounts}, **settings)
        if antialiases and sizes[1] == 1:  # where PyTorch gives every row the first one's weights
            y = F.interpolate(wide(x).mT, **{way: amounts[::-1]}, **settings).mT
        return near(y, x.dtype, c.shared_error * magnitude(x).amax((2, 3), keepdim=True))
    # PyTorch lacks most dtypes, and its 2-D kernel for small images ignores some scales that its
    # other kernels follow. So it resizes each axis's positions, as it would an f32 image.
    for axis in (0, 1):
        positions = torch.arange(old[axis], dtype=F32)[None, None]
        picked = F.interpolate(positions, **{way: amounts[axis]}, **settings)
        x = x.index_select(axis - 2, picked[0, 0].long())
    return x
