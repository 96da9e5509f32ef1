"""The quantised operators, and the graphs that the passes turn into integer layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from cases import F16, F32, I8, I16, I32, U8, Array, Case, Draw, constant, family, node
from onnx import helper

BYTES = [U8, I8]
MICROSOFT = "com.microsoft."


def values(d: Draw, shape: Sequence[int], dtype: Any) -> Array:
    limits = np.iinfo(dtype)
    return d.tensor(shape, dtype, limits.min, limits.max)


def scales(d: Draw, shape: Sequence[int] = (), size: float = 0.02, dtype: Any = F32) -> Array:
    return d.tensor(shape, dtype, size / 2, size * 2)


def zero_points(d: Draw, shape: Sequence[int], dtype: Any) -> Array:
    """As often as not, those of symmetric weights."""
    return values(d, shape, dtype) if d.chance() else np.full(shape, 128 * (dtype == U8), dtype)


def granularity(d: Draw, shape: list[int]) -> tuple[list[int], dict[str, int]]:
    """The shape of a scale, and the attributes that go with it."""
    axis = d.axis(len(shape))
    if d.opset >= 21 and d.chance(0.4):
        size, blocks = d.randint(2, 4), list(shape)
        blocks[axis] = -(-shape[axis] // size)
        if np.prod(blocks) > 1:
            return blocks, {"axis": axis, "block_size": size}
    return ([shape[axis]], {"axis": axis}) if d.opset >= 13 and d.chance() else ([], {})


@family("QuantizeLinear")
def quantize(d: Draw) -> Case:
    shape = d.shape(1, 4, 9)
    each, attributes = granularity(d, shape)
    dtype = d.choice([*BYTES, I16] if d.opset >= 21 else BYTES)
    operands = [d.tensor(shape), scales(d, each), d.maybe(values(d, each, dtype))]
    return node(d, "QuantizeLinear", operands, 1, **attributes)


@family("DequantizeLinear")
def dequantize(d: Draw) -> Case:
    shape = d.shape(1, 4, 9)
    each, attributes = granularity(d, shape)
    dtype = d.choice([*BYTES, I32, I16] if d.opset >= 21 else [*BYTES, I32])
    scale = scales(d, each, dtype=d.choice([F32, F16]) if d.opset >= 19 and dtype != I32 else F32)
    zero = None if dtype == I32 else d.maybe(values(d, each, dtype))
    return node(d, "DequantizeLinear", [values(d, shape, dtype), scale, zero], 1, **attributes)


@family("DynamicQuantizeLinear")
def quantize_dynamically(d: Draw) -> Case:
    x = d.tensor(d.shape(1, 3, 20), F32, d.choice([-3, -1, 1]), 2) * np.float32(
        d.choice([1, -1, 0])
    )
    return node(d, "DynamicQuantizeLinear", [x], outputs=3)


def dtype_pair(d: Draw) -> tuple[Any, Any]:
    """ONNX Runtime has few kernels for signed inputs with unsigned weights."""
    return d.choice([(U8, U8), (U8, I8), (I8, I8)])


def factors(d: Draw, a_dtype: Any, b_dtype: Any) -> tuple[Array, Array, list[int]]:
    """A, B, and the shape of B's scale."""
    m, k, n, batch = d.randint(1, 20), d.randint(1, 70), d.randint(1, 90), d.shape(0, 2, 3)
    a = values(d, [*batch, m, k], a_dtype) if a_dtype in BYTES else d.tensor([*batch, m, k])
    if d.chance(0.2):
        return a, values(d, [*batch[1:], k, n], b_dtype), []
    return a, values(d, [k, n], b_dtype), d.choice([[], [n]])


@family("MatMulInteger")
def matmul_integer(d: Draw) -> Case:
    a, b, each = factors(d, *dtype_pair(d))
    zeros = [d.maybe(values(d, [], a.dtype)), d.maybe(zero_points(d, each, b.dtype))]
    return node(d, "MatMulInteger", [a, b, *zeros])


def affine(d: Draw, dtype: Any, size: float = 0.02) -> list[Array]:
    return [scales(d, size=size), values(d, [], dtype)]


@family("QLinearMatMul")
def qlinear_matmul(d: Draw) -> Case:
    a, b, each = factors(d, *dtype_pair(d))
    weights = [b, scales(d, each), zero_points(d, each, b.dtype)]
    return node(d, "QLinearMatMul", [a, *affine(d, a.dtype), *weights, *affine(d, a.dtype, 0.3)])


@family("MatMulIntegerToFloat", since=13)
def matmul_to_float(d: Draw) -> Case:
    a, b, each = factors(d, *dtype_pair(d))
    zeros = [values(d, [], a.dtype), zero_points(d, each, b.dtype)]
    operands = [a, b, scales(d), scales(d, each), *zeros, d.maybe(d.tensor(b.shape[-1:]))]
    return node(d, MICROSOFT + "MatMulIntegerToFloat", operands)


@family("DynamicQuantizeMatMul", since=13)
def dynamic_matmul(d: Draw) -> Case:
    a, b, each = factors(d, F32, d.choice(BYTES))
    rest = [d.maybe(zero_points(d, each, b.dtype)), d.maybe(d.tensor(b.shape[-1:]))]
    return node(d, MICROSOFT + "DynamicQuantizeMatMul", [a, b, scales(d, each), *rest])


@family("QGemm", since=13)
def gemm(d: Draw) -> Case:
    m, k, n = d.randint(1, 20), d.randint(1, 70), d.randint(1, 90)
    (a_dtype, b_dtype), each = dtype_pair(d), d.choice([[], [n]])
    flips = {"transA": d.randint(0, 1), "transB": d.randint(0, 1)}
    a = values(d, [k, m] if flips["transA"] else [m, k], a_dtype)
    b = values(d, [n, k] if flips["transB"] else [k, n], b_dtype)
    operands = [a, *affine(d, a_dtype), b, scales(d, each), zero_points(d, each, b_dtype)]
    operands.append(d.maybe(d.tensor(d.choice([[n], [1, n], []]), I32, -9999, 9999)))
    operands += affine(d, a_dtype, 0.3) if d.chance() else []
    return node(d, MICROSOFT + "QGemm", operands, 1, alpha=d.maybe(0.5), **flips)


@family("QAttention", since=13)
def attention(d: Draw) -> Case:
    (batch, length, heads, size), dtype = d.shape(4, 4), d.choice(BYTES)
    k, n = d.randint(1, 30), 3 * heads * size
    each, mask = d.choice([[], [n]]), d.maybe(d.tensor([batch], I32, 1, length))
    operands = [values(d, [batch, length, k], U8), values(d, [k, n], dtype), d.tensor([n])]
    operands += [scales(d), scales(d, each, 0.002), mask]
    operands += [values(d, [], U8), zero_points(d, each, dtype)]
    attributes = {"num_heads": heads, "unidirectional": d.randint(0, 1)}
    return node(d, MICROSOFT + "QAttention", operands, 1, **attributes).within(1e-4, 1e-4)


# A hidden state that rounds the other way changes the later steps a little.
@family("DynamicQuantizeLSTM", since=13)
def lstm(d: Draw) -> Case:
    steps, batch, inputs, size = d.shape(4, 4)
    direction = d.choice(["forward", "reverse", "bidirectional"])
    count, dtype = 1 + (direction == "bidirectional"), d.choice(BYTES)
    each = d.choice([[count], [count, 4 * size]])
    operands = [d.tensor([steps, batch, inputs])]
    operands += [values(d, [count, k, 4 * size], dtype) for k in (inputs, size)]
    operands += [d.maybe(d.tensor([count, 8 * size])), None]
    operands += [d.maybe(d.tensor([count, batch, size])) for _ in range(2)] + [None]
    zeros = np.full(each, 128 * (dtype == U8), dtype)
    operands += [scales(d, each, 0.005), zeros, scales(d, each, 0.005), zeros]
    attributes = {"direction": direction, "hidden_size": size}
    return node(d, MICROSOFT + "DynamicQuantizeLSTM", operands, 3, **attributes).within(1e-4, 1e-4)


def convolution(d: Draw) -> tuple[list[int], list[int], dict[str, Any]]:
    """The shapes of the input and the weight, and the attributes."""
    rank = d.choice([1, 2, 2, 2, 3])
    groups, inputs, outputs = d.choice(
        [(1, d.randint(1, 20), d.randint(1, 80)), (d.randint(2, 80), 1, 1), (3, *d.shape(2, 2))]
    )
    window = d.shape(rank, rank, 5 if rank < 3 else 3)
    attributes: dict[str, Any] = {"group": groups, "strides": d.maybe(d.shape(rank, rank, 3))}
    dilations = [1] * rank
    if d.chance(0.2):
        attributes["auto_pad"] = d.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        attributes["strides"] = [d.randint(1, size) for size in window]
    else:
        attributes["pads"] = d.maybe([d.randint(0, 2) for _ in range(2 * rank)])
        attributes["dilations"] = dilations = d.shape(rank, rank, d.choice([1, 3]))
    image = [(w - 1) * s + d.randint(1, 9) for w, s in zip(window, dilations, strict=True)]
    return (
        [d.randint(1, 2), groups * inputs, *image],
        [groups * outputs, inputs, *window],
        attributes,
    )


@family("ConvInteger")
def conv_integer(d: Draw) -> Case:
    (x, w, attributes), (x_dtype, w_dtype) = convolution(d), dtype_pair(d)
    zeros = [d.maybe(values(d, [], x_dtype)), d.maybe(zero_points(d, [], w_dtype))]
    operands = [values(d, x, x_dtype), values(d, w, w_dtype), *zeros]
    return node(d, "ConvInteger", operands, 1, **attributes)


@family("QLinearConv")
def qlinear_conv(d: Draw) -> Case:
    (x, w, attributes), (x_dtype, w_dtype) = convolution(d), dtype_pair(d)
    weights = [values(d, w, w_dtype), scales(d, d.choice([[], w[:1]])), zero_points(d, [], w_dtype)]
    operands = [values(d, x, x_dtype), *affine(d, x_dtype), *weights, *affine(d, x_dtype, 0.3)]
    bias = d.maybe(d.tensor(w[:1], I32, -9999, 9999))
    return node(d, "QLinearConv", [*operands, bias], 1, **attributes)


# ONNX Runtime's kernels for these round in other orders, or use tables.
@family("QLinear", since=13)
def qlinear(d: Draw) -> Case:
    dtype, shape = d.choice(BYTES), d.shape(4, 4, 7)

    def operand(sizes: list[int]) -> list[Array]:
        return [values(d, sizes, dtype), *affine(d, dtype)]

    first, result = operand(shape), affine(d, dtype)
    other = operand([d.choice([1, size]) for size in shape[d.randint(0, 3) :]])
    probability = [np.float32(1 / 256), np.asarray(np.iinfo(dtype).min, dtype)]
    logits = values(d, [2, 40, 3], dtype)
    last = {"channels_last": d.randint(0, 1)}
    window = {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "count_include_pad": d.randint(0, 1)}
    choices: list[tuple[str, list[Any], dict[str, Any]]] = [
        ("Add", [*first, *other, *result], {}),
        ("Mul", [*first, *other, *result], {}),
        ("Sigmoid", [*first, *result], {}),
        ("LeakyRelu", [*first, *result], {"alpha": 0.2}),
        ("GlobalAveragePool", [*first, *result], last),
        ("AveragePool", [*first, *result], last | window),
        ("Concat", [*result, *first, *operand(shape)], {"axis": d.axis(4)}),
        # ONNX Runtime crashes unless these are constants.
        ("Where", [d.tensor(shape, bool), *map(constant, first + other + result)], {}),
        # Its probability of 1 wraps to 0, so the axis is long.
        ("Softmax", [logits, *map(constant, first[1:] + probability)], {"axis": 1, "opset": 13}),
    ]
    name, operands, attributes = d.choice(choices)
    return node(d, MICROSOFT + "QLinear" + name, operands, 1, **attributes).within(0, 1)


@family("MatMulNBits", since=13)
def matmul_nbits(d: Draw) -> Case:
    k, n = d.randint(1, 300), d.choice([d.randint(1, 40), 700])
    size, bits = d.choice([16, 32, 128]), d.choice([2, 4, 4, 8])
    blocks = -(-k // size)
    zeros = [None, values(d, [n, -(-blocks * bits // 8)], U8)]
    zeros += [d.tensor([n, blocks], F32, 0, 15)] * (bits == 4)
    operands = [d.tensor([*d.shape(1, 2, 7), k]), values(d, [n, blocks, size * bits // 8], U8)]
    operands += [scales(d, [n, blocks]), d.choice(zeros), None, d.maybe(constant(d.tensor([n])))]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": size}
    return node(d, MICROSOFT + "MatMulNBits", operands, 1, **attributes).within(1e-4, 1e-3)


@family("GatherBlockQuantized", since=13)
def gather_blocks(d: Draw) -> Case:
    rows, size, bits = d.shape(1, 2), d.choice([16, 32]), d.choice([4, 8])
    columns = 2 * d.randint(1, 60)
    blocks = -(-columns // size)
    indices = d.tensor(d.shape(0, 2), I32, -rows[0], rows[0] - 1)
    operands = [values(d, [*rows, columns * bits // 8], U8), indices]
    operands.append(constant(scales(d, [*rows, blocks])))
    # ONNX Runtime asks for whole bytes in each row of zero points, but reads them as one list.
    if blocks * bits % 8 == 0 and d.chance():
        operands.append(constant(values(d, [*rows, blocks * bits // 8], U8)))
    attributes = {"bits": bits, "block_size": size, "quantize_axis": len(rows)}
    return node(d, MICROSOFT + "GatherBlockQuantized", operands, 1, **attributes)


class Chain:
    """A graph that grows a node at a time. An array as an operand is an initialiser."""

    def __init__(self, d: Draw, **inputs: Array) -> None:
        self.d, self.case = d, Case([], inputs, [])

    def add(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> str:
        """Gives the name of the first output. The others have its name, and a number from 1."""
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"c{len(self.case.values)}")
            if not isinstance(operand, str):
                self.case.values[names[-1]] = np.asarray(operand)
                self.case.constants.add(names[-1])
        name = f"v{len(self.case.nodes)}_"
        self.case.outputs = [name]
        made = [name, *(f"{name}{index}" for index in range(1, outputs))]
        self.case.nodes.append(helper.make_node(operator, names, made, **attributes))
        return name

    def activation(self, x: str) -> str:
        name = self.d.choice(["", "Relu", "Clip", "Sigmoid", "LeakyRelu"])
        bounds = [np.float32(-1.3), np.float32(self.d.uniform(0, 6))] * (name == "Clip")
        return self.add(name, x, *bounds) if name else x

    def weights(self, shape: list[int], axis: int) -> tuple[str, Array]:
        d = self.d
        dtype, each = d.choice(BYTES), d.choice([[], [shape[axis]]])
        operands = [values(d, shape, dtype), scales(d, each, 0.002), zero_points(d, each, dtype)]
        return self.add("DequantizeLinear", *operands, axis=axis), operands[1]

    def bias(self, count: int, scale: Array) -> Any:
        """Floats, or integers that have the scale of the sums or another."""
        if self.d.chance(0.2):
            return self.d.tensor([count])
        scale = np.asarray(scale * np.float32(self.d.choice([1, 1, 3])))
        return self.add("DequantizeLinear", self.d.tensor([count], I32, -9999, 9999), scale, axis=0)


# The peer computes these in floats, which round some ties the other way.
@family("QDQ layers", since=13)
def qdq_layers(d: Draw) -> Case:
    kind, dtype = d.choice(["Conv", "Conv", "MatMul", "Gemm"]), d.choice(BYTES)
    shape, w, attributes = convolution(d)
    axis = 0
    if kind != "Conv":
        axis = 1 if kind == "MatMul" else d.randint(0, 1)
        shape = d.shape(2, 2 if kind == "Gemm" else 3, 12)
        w = [shape[-1], d.randint(1, 70)][:: 1 if axis else -1]
        attributes = {"transB": 1 - axis, "beta": d.maybe(0.5, 0.2)} if kind == "Gemm" else {}
    graph, given = Chain(d, x=values(d, shape, dtype)), affine(d, dtype)
    x, (weights, scale) = graph.add("DequantizeLinear", "x", *given), graph.weights(w, axis)
    bias = [graph.bias(w[axis], given[0] * scale)] if d.chance(0.7) else []
    if kind == "MatMul":
        y = graph.add(kind, x, weights)
        y = graph.add("Add", y, *bias) if bias else y
    else:
        y = graph.add(kind, x, weights, *bias, **attributes)
    y = graph.activation(y)
    if d.chance(0.3):
        return graph.case.within(1e-4, 1e-4)
    graph.add("QuantizeLinear", y, *affine(d, d.choice(BYTES), 0.03))
    return graph.case.within(0, 1)


@family("QDQ elementwise", since=13)
def qdq_elementwise(d: Draw) -> Case:
    dtype, shape = d.choice(BYTES), d.shape(4, 4, 6)
    graph, given = Chain(d, a=values(d, shape, dtype), b=values(d, shape, dtype)), affine(d, dtype)
    a = graph.add("DequantizeLinear", "a", *given)
    b = graph.add("DequantizeLinear", "b", *affine(d, dtype))
    choices: list[tuple[str, list[Any], dict[str, Any]]] = [
        ("Add", [a, b], {}),
        ("Mul", [a, b], {}),
        ("Concat", [a, b, a], {"axis": d.axis(4)}),
        ("MaxPool", [a], {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
        ("Transpose", [a], {}),
        ("Reshape", [a, [0, -1]], {}),
        ("Identity", [a], {}),
    ]
    name, operands, attributes = d.choice(choices)
    y = graph.add(name, *operands, **attributes)
    y = graph.activation(y) if d.chance() else y
    graph.add("QuantizeLinear", y, *(given if d.chance() else affine(d, d.choice(BYTES))))
    return graph.case.within(0, graph.case.nodes[-2].op_type == "Sigmoid")


def exact_affine(d: Draw, dtype: Any) -> list[Array]:
    """A scale that is a power of two, and a zero point or none."""
    scale = np.float32(2.0 ** d.randint(-3, 0))
    return [scale] if dtype == U8 and d.chance() else [scale, values(d, [], dtype)]


def exact_layer(graph: Chain, x: str, other: str, channels: int, rank: int) -> str:
    """A layer that keeps the shape, and whose f32 arithmetic is exact."""
    d = graph.d
    kind = d.choice(["Conv", "Conv", "Add", "Mul", "MaxPool", "Concat", "Gather", "Identity"])
    window, pads = [3] * rank, [1] * 2 * rank
    if kind == "Conv":
        groups, dtype, each = d.choice([1, channels]), d.choice(BYTES), d.choice([[], [channels]])
        scale = np.asarray(2.0 ** d.tensor(each, I32, -9, -7), F32)
        w = values(d, [channels, channels // groups, *window], dtype)
        zeros = [zero_points(d, each, dtype)] if d.chance() else []
        weights = graph.add("DequantizeLinear", w, scale, *zeros, axis=0)
        bias = graph.add(
            "DequantizeLinear", d.tensor([channels], I32), scale / np.float32(2), axis=0
        )
        y = graph.add(kind, x, weights, *[bias] * d.randint(0, 1), group=groups, pads=pads)
        return graph.add("Add", other, y) if d.chance(0.3) else y
    if kind == "Concat":
        return graph.add("Slice", graph.add(kind, x, other, axis=1), [1], [channels + 1], [1])
    if kind == "Gather":
        return graph.add(kind, x, d.sample(range(channels), channels), axis=1)
    if kind == "MaxPool":
        return graph.add(kind, x, kernel_shape=window, pads=pads, ceil_mode=d.randint(0, 1))
    return graph.add(kind, x) if kind == "Identity" else graph.add(kind, x, other)


# Many quotients are ties, and any value may have other readers.
@family("QDQ chains", since=13)
def qdq_chains(d: Draw) -> Case:
    rank, channels, dtype = d.randint(1, 3), d.randint(1, 5), d.choice(BYTES)
    graph = Chain(d, x=values(d, [2, channels, *d.shape(rank, rank, 4)], dtype))
    given = exact_affine(d, dtype)
    reals, outputs = [graph.add("DequantizeLinear", "x", *given)], []
    for _ in range(d.randint(1, 4)):
        y = exact_layer(graph, reals[-1], d.choice(reals), channels, rank)
        outputs += [y] * d.chance(0.15)
        y = graph.add("Relu", y) if d.chance(0.3) else y
        y = graph.add("Clip", y, np.float32(-2.3), np.float32(6)) if d.chance(0.3) else y
        given = given if d.chance(0.4) else exact_affine(d, d.choice(BYTES))
        y = graph.add("QuantizeLinear", y, *given)
        outputs += [y] * d.chance(0.3)
        reals.append(graph.add("DequantizeLinear", y, *given))
    graph.case.outputs = list(dict.fromkeys([*outputs, reals[-1]]))
    return graph.case.within(0, 0)


@family("Dynamic layers", since=11)
def dynamic_layers(d: Draw) -> Case:
    is_conv, dtype = d.chance(0.3), d.choice(BYTES)
    shape, w, attributes = convolution(d) if is_conv else (d.shape(1, 3, 9), [], {})
    w = w or [shape[-1], d.randint(1, 70)]
    each = [] if is_conv or d.chance() else w[1:]
    vector = [1, w[0], *[1] * (len(w) - 2)] if is_conv else w[1:]
    graph = Chain(d, x=d.tensor(shape))
    x = graph.add("DynamicQuantizeLinear", "x", outputs=3)
    scale = graph.add("Mul", x + "1", scales(d, each, 0.002))
    operands = [x, values(d, w, dtype), x + "2", zero_points(d, each, dtype)]
    y = graph.add("ConvInteger" if is_conv else "MatMulInteger", *operands, **attributes)
    y = graph.add("Mul", *d.sample([graph.add("Cast", y, to=1), scale], 2))
    y = graph.add("Add", d.tensor(vector), y) if d.chance() else y
    if d.chance():
        graph.case.values["r"] = d.tensor(d.choice([vector, [2, *[1] * len(shape)]]))
        y = graph.add("Add", y, "r")
    graph.activation(y)
    return graph.case
