"""Convolution, pooling, resizing, norms, recurrent layers, losses and the detection operators."""

import math
from typing import Any

import numpy as np
from cases import F16, F32, F64, I32, I64, U8, Array, Case, Draw, constant, family, node


def floats(d: Draw) -> Any:
    return d.choice([F32, F32, F32, F16])


def loosely(case: Case) -> Case:
    """For sums, which the peers round to f16 at more steps than we do."""
    return case.within(2e-2, 3e-2) if case.values["x0"].dtype == F16 else case.within(1e-4, 5e-5)


def each(d: Draw, count: int, low: int, high: int) -> list[int]:
    return [d.randint(low, high) for _ in range(count)]


def window(d: Draw, dilates: bool, is_same: bool = True) -> tuple[list[int], dict[str, Any]]:
    """Spatial sizes, and the attributes of a window that fits them."""
    rank = d.choice([1, 2, 2, 3])
    kernel, strides = each(d, rank, 1, 3), d.maybe(each(d, rank, 1, 3))
    attributes: dict[str, Any] = {"kernel_shape": kernel}
    if is_same and d.chance(0.3):
        # ONNX Runtime neither dilates such a window, nor clamps its padding at zero.
        attributes["auto_pad"] = d.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        strides = [d.randint(1, k) for k in kernel]
    else:
        attributes["pads"] = d.maybe([d.randrange(k) for k in kernel * 2])
        attributes["dilations"] = d.maybe(each(d, rank, 1, 2)) if dilates else None
    return [*each(d, rank - 1, 5, 8), d.randint(5, d.choice([8, 40]))], attributes | {
        "strides": strides
    }


@family("Conv")
def conv(d: Draw) -> Case:
    sizes, attributes = window(d, True)
    groups, inputs, outputs, dtype = d.randint(1, 3), d.randint(1, 5), d.randint(1, 5), floats(d)
    x = d.tensor([d.randint(1, 2), groups * inputs, *sizes], dtype)
    w = d.tensor([groups * outputs, inputs, *attributes["kernel_shape"]], dtype, -1, 1)
    attributes["kernel_shape"] = d.maybe(attributes["kernel_shape"])
    bias = d.maybe(d.tensor([groups * outputs], dtype))
    return loosely(node(d, "Conv", [x, w, bias], group=groups, **attributes))


@family("ConvTranspose")
def conv_transpose(d: Draw) -> Case:
    sizes, attributes = window(d, True)
    groups, inputs, outputs, dtype = d.randint(1, 3), d.randint(1, 4), d.randint(1, 4), floats(d)
    kernel, strides = attributes["kernel_shape"], attributes["strides"] or [1] * len(sizes)
    if "auto_pad" not in attributes and d.chance(0.4):
        attributes["pads"] = attributes["dilations"] = None
        attributes["output_shape"] = [
            (n - 1) * s + k + d.randint(-3, s - 1)
            for n, s, k in zip(sizes, strides, kernel, strict=True)
        ]
    elif "auto_pad" not in attributes:
        attributes["output_padding"] = d.maybe([d.randrange(s) for s in strides])
    x = d.tensor([d.randint(1, 2), groups * inputs, *sizes], dtype)
    w = d.tensor([groups * inputs, outputs, *kernel], dtype, -1, 1)
    bias = d.maybe(d.tensor([groups * outputs], dtype))
    return loosely(node(d, "ConvTranspose", [x, w, bias], group=groups, **attributes))


@family("CausalConvWithState")
def causal_conv(d: Draw) -> Case:
    (batch, channels, steps, size), dtype = d.shape(4, 4), floats(d)
    operands = [
        d.tensor([batch, channels, steps], dtype),
        d.tensor([channels, 1, size], dtype),
        d.maybe(d.tensor([channels], dtype)),
        d.maybe(d.tensor([batch, channels, size - 1], dtype)),
    ]
    activation = d.choice(["none", "silu", "swish"])
    domain = d.choice(["", "com.microsoft."]) if dtype == F32 else ""
    return loosely(node(d, f"{domain}CausalConvWithState", operands, 2, activation=activation))


def positions(sizes: list[int], attributes: dict[str, Any]) -> list[int]:
    rank = len(sizes)
    pads = attributes["pads"] or [0] * 2 * rank
    strides, dilations = (attributes[key] or [1] * rank for key in ("strides", "dilations"))
    return [
        (sizes[i] + pads[i] + pads[rank + i] - (k - 1) * dilations[i] - 1) // strides[i] + 1
        for i, k in enumerate(attributes["kernel_shape"])
    ]


@family("Col2Im")
def col2im(d: Draw) -> Case:
    sizes, attributes = window(d, True, is_same=False)
    blocks, kernel = math.prod(positions(sizes, attributes)), attributes.pop("kernel_shape")
    x = d.tensor([d.randint(1, 2), d.randint(1, 3) * math.prod(kernel), blocks])
    case = node(d, "Col2Im", [x, np.array(sizes), np.array(kernel)], **attributes)
    # ONNX Runtime is wrong for several channels unless the image has two axes.
    return case if len(sizes) == 2 else case.by_reference()


@family("DeformConv")
def deform_conv(d: Draw) -> Case:
    sizes, attributes = window(d, True, is_same=False)
    while len(sizes) != 2:  # the peers have no other rank
        sizes, attributes = window(d, True, is_same=False)
    batch, groups, offset_groups = each(d, 3, 1, 2)
    rows, places = (
        offset_groups * math.prod(attributes["kernel_shape"]),
        positions(sizes, attributes),
    )
    operands = [
        d.tensor([batch, 4, *sizes]),
        d.tensor([2 * groups, 4 // groups, *attributes["kernel_shape"]]),
        d.tensor([batch, 2 * rows, *places]),
        d.maybe(d.tensor([2 * groups])),
        d.maybe(d.tensor([batch, rows, *places], F32, 0, 1)),
    ]
    return loosely(
        node(d, "DeformConv", operands, group=groups, offset_group=offset_groups, **attributes)
    )


def pool(d: Draw, operator: str, dtype: Any, outputs: int = 1, **others: Any) -> Case:
    sizes, attributes = window(d, d.has(operator, "dilations"))
    if d.has(operator, "ceil_mode") and "auto_pad" not in attributes:
        attributes["ceil_mode"] = d.maybe(1, 0.5)
    # ONNX Runtime has no index for a maximum that is the lowest of its dtype.
    x = d.tensor([d.randint(1, 2), d.choice([1, 3, 17]), *sizes], dtype, 1 if dtype == U8 else None)
    return node(d, operator, [x], outputs, **attributes, **others)


@family("MaxPool")
def max_pool(d: Draw) -> Case:
    dtype = d.dtype("MaxPool", among=[F32, F64, F16, U8, np.dtype("i1")])
    if d.opset >= 8 and d.chance():
        return pool(d, "MaxPool", dtype, 2, storage_order=d.maybe(1, 0.5))
    return pool(d, "MaxPool", dtype)


@family("AveragePool")
def average_pool(d: Draw) -> Case:
    case = pool(d, "AveragePool", floats(d), count_include_pad=d.maybe(1, 0.5))
    given = {attribute.name for attribute in case.nodes[0].attribute}
    if {"ceil_mode", "count_include_pad"} <= given:
        # At older opsets ONNX Runtime counts the taps past the padding too.
        d.opset = max(d.opset, 19)
    return case


@family("LpPool")
def lp_pool(d: Draw) -> Case:
    return pool(d, "LpPool", F32, p=d.maybe(d.randint(1, 4)))


@family("GlobalPools")
def global_pools(d: Draw) -> Case:
    operator = d.choice(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
    d.opset = min(d.opset, 21)  # the last for which a peer has GlobalLpPool
    p = d.randint(1, 3) if operator == "GlobalLpPool" else None
    return node(d, operator, [d.tensor(d.shape(3, 5))], p=p)


@family("MaxUnpool")
def max_unpool(d: Draw) -> Case:
    x = d.tensor(d.shape(3, 5, 3))
    kernel = each(d, x.ndim - 2, 1, 3)
    indices = d.numpy.permutation(x.size * math.prod(kernel))[: x.size].reshape(x.shape)
    return node(d, "MaxUnpool", [x, indices], kernel_shape=kernel, strides=kernel)


@family("LRN")
def lrn(d: Draw) -> Case:
    attributes = {key: d.maybe(d.uniform(0.5, 2)) for key in ("alpha", "beta", "bias")}
    return node(d, "LRN", [d.tensor(d.shape(4, 4, 7))], size=d.choice([1, 3, 5]), **attributes)


TRANSFORMATIONS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@family("Resize", since=11)
def resize(d: Draw) -> Case:
    """Images, as ONNX Runtime resizes them."""
    mode = d.choice(["nearest", "nearest", "linear", "cubic"])
    x = d.tensor(
        [*each(d, 2, 1, 3), *each(d, 2, 2, 12)], d.choice([F32, U8]) if mode == "nearest" else F32
    )
    transformation = d.choice(TRANSFORMATIONS + ["half_pixel_symmetric"] * (d.opset >= 19))
    empty = np.zeros([0], F32) if d.opset < 13 else None
    scales: Array = empty
    sizes: Array = constant(np.array([*x.shape[:2], *each(d, 2, 2, 20)]))
    # With scales, ONNX Runtime aligns corners otherwise than ONNX's tests.
    if transformation != "align_corners" and d.chance():
        scales, sizes = np.array([1, 1, *d.choices([0.5, 0.7, 1.6, 2, 3], k=2)], F32), None
    return node(
        d,
        "Resize",
        [x, empty, scales, sizes],
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=d.maybe(d.choice(ROUNDINGS)),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.maybe(1, 0.5) if mode == "cubic" else None,
    ).within(1e-4, 1e-4)


@family("ResizeAnyAxes", since=19)
def resize_any_axes(d: Draw) -> Case:
    """Only the reference takes any axes. Odd sizes keep nearest coordinates off the ties."""
    mode = d.choice(["nearest", "linear", "cubic"])
    x = d.tensor(d.choices([3, 5, 9], k=d.randint(1, 4)), d.choice([F32, F64]))
    axes = d.sample(range(x.ndim), d.randint(1, x.ndim))
    crop, policy, transformation = None, None, d.choice(["half_pixel", "half_pixel_symmetric"])
    if mode != "nearest" and d.chance(0.3):
        transformation = "tf_crop_and_resize"
        crop = np.concatenate([d.tensor([len(axes)], F32, *r) for r in [(-0.2, 0.4), (0.6, 1.2)]])
    elif mode != "nearest":
        policy = d.maybe(d.choice(["not_larger", "not_smaller"]), 0.4)
    is_filtered = mode != "nearest" and crop is None
    case = node(
        d,
        "Resize",
        [x, crop, None, np.array(d.choices([7, 11] if policy else [1, 3, 7, 11], k=len(axes)))],
        mode=mode,
        axes=axes,
        coordinate_transformation_mode=transformation,
        keep_aspect_ratio_policy=policy,
        antialias=d.maybe(1, 0.5) if is_filtered else None,
        exclude_outside=d.maybe(1, 0.5) if is_filtered else None,
        extrapolation_value=d.maybe(7.0),
    )
    return case.within(1e-4, 1e-4).by_reference()


@family("Upsample", until=10)
def upsample(d: Draw) -> Case:
    x, mode = d.tensor(d.shape(4, 4)), d.choice(["nearest", "linear"])
    scales = [1.0, 1.0, *d.choices([1.0, 1.5, 2.0, 3.3], k=2)]
    if d.opset < 9:
        return node(d, "Upsample", [x], mode=mode, scales=scales)
    if d.opset == 10:
        x, scales[2] = d.tensor([1, 2, 7, 4]), d.choice([0.4, 0.6, 2.0])
    operator = "Resize" if d.opset == 10 else "Upsample"
    return node(d, operator, [x, constant(np.array(scales, F32))], mode=mode)


@family("Softmax")
def softmax(d: Draw) -> Case:
    x = d.tensor(d.shape(2, 4), d.choice([F32, F64, F16]))
    return node(d, d.choice(["Softmax", "LogSoftmax"]), [x], axis=d.maybe(d.axis(x.ndim)))


@family("BatchNormalization")
def batch_norm(d: Draw) -> Case:
    x = d.tensor([3, *d.shape(1, 3)], d.choice([F32, F64]))
    spatial = 0 if d.opset < 9 and d.chance() else None
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    operands = [x, *(d.tensor(shape, x.dtype) for _ in range(3)), d.tensor(shape, x.dtype, 0.5, 2)]
    training = 1 if d.opset >= 14 and d.chance() else None
    attributes = {"epsilon": d.maybe(0.01), "momentum": d.maybe(0.75), "spatial": spatial}
    case = node(
        d,
        "BatchNormalization",
        operands,
        3 if training else 1,
        **attributes,
        training_mode=training,
    )
    # ONNX Runtime updates the running statistics in place.
    return (case.by_reference() if training else case).within(1e-4, 1e-5)


@family("InstanceNormalization")
def instance_norm(d: Draw) -> Case:
    x = d.tensor([*d.shape(2, 4), 6], floats(d))
    operands = [x, *(d.tensor(x.shape[1:2], x.dtype) for _ in range(2))]
    return loosely(node(d, "InstanceNormalization", operands, epsilon=d.maybe(0.01)))


@family("GroupNormalization")
def group_norm(d: Draw) -> Case:
    groups, size = each(d, 2, 1, 3)
    x = d.tensor([2, groups * size, *d.shape(0, 2), 6])
    scale, bias = (d.tensor([groups * size if d.opset >= 21 else groups]) for _ in range(2))
    case = node(d, "GroupNormalization", [x, scale, bias], num_groups=groups)
    if d.opset >= 21:
        return loosely(case)
    rows = x.reshape(2, groups, -1).astype(F64)  # both peers refuse the older form
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    return case.giving((rows * scale[:, None] + bias[:, None]).reshape(x.shape).astype(F32))


@family("LayerNormalization")
def layer_norm(d: Draw) -> Case:
    x = d.tensor([*d.shape(0, 3), 6], floats(d))
    axis = d.axis(x.ndim)
    shape = x.shape[axis:] if d.chance(0.7) else [d.choice([1, n]) for n in x.shape]
    scale, attributes = d.tensor(shape, x.dtype), {"axis": axis, "epsilon": d.maybe(0.01)}
    if d.opset >= 23 and d.chance():
        return loosely(node(d, "RMSNormalization", [x, scale], **attributes))
    bias = d.maybe(d.tensor(shape, x.dtype))
    return loosely(node(d, "LayerNormalization", [x, scale, bias], d.randint(1, 3), **attributes))


@family("LpNormalization")
def lp_norm(d: Draw) -> Case:
    x = d.tensor(d.shape(1, 4), I32, -1, 1).astype(F32)
    d.opset = min(d.opset, 21)  # the reference's L1 norm has no absolute value
    return node(d, "LpNormalization", [x], axis=d.maybe(d.axis(x.ndim)), p=d.maybe(1, 0.5))


@family("MeanVarianceNormalization")
def mean_variance_norm(d: Draw) -> Case:
    x = d.tensor([*d.shape(3, 3), 8])
    axes = d.maybe(sorted([*d.sample(range(3), d.randint(0, 3)), 3]))
    return loosely(node(d, "MeanVarianceNormalization", [x], axes=axes))


# How many of alpha and beta each takes.
ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1}
ACTIVATIONS |= {"ThresholdedRelu": 1, "Elu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


def recurrent(d: Draw, operator: str, gates: int, functions: int, **attributes: Any) -> Case:
    steps, batch, inputs, size = d.shape(4, 4)
    direction = d.choice(["forward", "forward", "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    is_lstm, is_odd = operator == "LSTM", d.chance()
    if is_odd and d.chance():
        # ONNX Runtime's RNN indexes the alphas by direction, whether they are used or not.
        choices = [k for k, n in ACTIVATIONS.items() if functions > 1 or count == 1 or n == 2]
        names = attributes["activations"] = d.choices(choices, k=count * functions)
        for key, least in [("activation_alpha", 1), ("activation_beta", 2)]:
            values = [d.uniform(0.2, 1) for name in names if ACTIVATIONS[name] >= least]
            attributes[key] = values or None
    operands: list[Array] = [
        d.tensor([steps, batch, inputs], F32, -1, 1),
        d.tensor([count, gates * size, inputs], F32, -0.5, 0.5),
        d.tensor([count, gates * size, size], F32, -0.5, 0.5),
        d.maybe(d.tensor([count, 2 * gates * size], F32, -0.5, 0.5)),
        d.maybe(d.tensor([batch], I32, 1, steps), 0.5),
        *(d.maybe(d.tensor([count, batch, size], F32, -1, 1)) for _ in range(1 + is_lstm)),
    ]
    if is_lstm and is_odd:
        operands.append(d.maybe(d.tensor([count, 3 * size], F32, -0.5, 0.5)))
    attributes |= {"direction": direction, "hidden_size": size}
    attributes["clip"] = d.maybe(0.6, 0.5) if is_odd else None
    return node(d, operator, operands, 2 + is_lstm, **attributes).within(1e-3, 1e-4)


@family("RNN")
def rnn(d: Draw) -> Case:
    return recurrent(d, "RNN", 1, 1)


@family("GRU")
def gru(d: Draw) -> Case:
    return recurrent(d, "GRU", 3, 2, linear_before_reset=d.maybe(1))


@family("LSTM")
def lstm(d: Draw) -> Case:
    return recurrent(d, "LSTM", 4, 3, input_forget=d.maybe(1, 0.2))


@family("Losses", since=13)
def losses(d: Draw) -> Case:
    x = d.tensor([4, *d.shape(1, 4)])
    ignored = d.maybe(d.choice([-100, 1]), 0.5)
    targets = d.tensor([4, *x.shape[2:]], I64, 0, x.shape[1] - 1)
    targets[0], targets[1] = 0, ignored or 0
    operands = [x, targets, d.maybe(d.tensor(x.shape[1:2], F32, 0.5, 2))]
    attributes = {"ignore_index": ignored, "reduction": d.choice(["mean", "sum", "none"])}
    if d.chance():
        return loosely(node(d, "NegativeLogLikelihoodLoss", operands, **attributes))
    return loosely(node(d, "SoftmaxCrossEntropyLoss", operands, d.randint(1, 2), **attributes))


@family("NonMaxSuppression")
def non_max_suppression(d: Draw) -> Case:
    batch, classes, count = d.randint(1, 2), d.randint(1, 3), d.randint(1, 40)
    operands = [
        d.tensor([batch, count, 4], F32, 0, 4),
        d.tensor([batch, classes, count], I32, 0, 20).astype(F32),
        d.maybe(d.tensor([1], I64, 0, 50), 0.9),
        d.maybe(d.tensor([1], F32, 0, 1)),
        d.maybe(d.tensor([1], I32, 0, 20).astype(F32)),
    ]
    return node(d, "NonMaxSuppression", operands, center_point_box=d.maybe(1, 0.5))


def regions(d: Draw, count: int) -> Array:
    starts = d.tensor([count, 2], F32, -3, 8)
    return np.concatenate([starts, starts + d.tensor([count, 2], F32, 0.2, 12)], 1)


@family("RoiAlign")
def roi_align(d: Draw) -> Case:
    x, count = d.tensor([2, d.randint(1, 20), *each(d, 2, 1, 9)]), d.randint(1, 5)
    mode = d.choice(["avg", "max"])
    shift = d.maybe(d.choice(["half_pixel", "output_half_pixel"])) if d.opset >= 16 else None
    attributes = {key: d.maybe(d.randint(1, 4)) for key in ("output_height", "output_width")}
    case = node(
        d,
        "RoiAlign",
        [x, regions(d, count), d.tensor([count], I64, 0, 1)],
        mode=mode,
        sampling_ratio=d.randint(0, 3) if mode == "avg" else 1,  # ONNX Runtime warns of others
        spatial_scale=d.maybe(0.5),
        coordinate_transformation_mode=shift,
        **attributes,
    )
    return loosely(case)


@family("MaxRoiPool", until=21)
def max_roi_pool(d: Draw) -> Case:
    x, count = d.tensor([2, d.randint(1, 20), *each(d, 2, 1, 9)]), d.randint(1, 5)
    rois = np.concatenate([d.tensor([count, 1], I32, 0, 1).astype(F32), regions(d, count)], 1)
    return node(
        d, "MaxRoiPool", [x, rois], pooled_shape=each(d, 2, 1, 4), spatial_scale=d.maybe(0.5)
    )
