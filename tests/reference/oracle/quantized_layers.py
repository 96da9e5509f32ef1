"""Quantised layers, against PyTorch on inputs and weights that are rounded first."""

from typing import Any

import gguf
import torch
import torch.nn.functional as F
from case import Call, Case, Result, case, cases
from expect import BF16, F16, F32, F64, magnitude, near, wide
from products import prepared
from quantized import FORMATS, blocks_of, expanded
from torch import Tensor

QUANTIZATIONS = ("INT8", "Q8_0", "Q4_0")


def rounded_input(x: Tensor, name: str, most: int = 127) -> Tensor:
    """To integers and back, with a scale for each group. The gradient passes straight through."""
    if name == "BF16":
        return wide(x)
    parts = []
    for part in x.detach().float().split(256 if name == "INT8" else 32, -1):
        largest = part.abs().amax(-1, keepdim=True)
        steps = part * (torch.full_like(largest, most) / largest)
        parts.append(steps.round().nan_to_num(0).double() * (largest / most))
    return torch.cat(parts, -1) + (x - x.detach())


def rounded_weight(weight: Tensor, name: str) -> Tensor:
    weight = weight.float()
    if name == "BF16":
        return wide(weight.to(BF16))
    if name == "INT8":
        scale = weight.abs().amax(-1, keepdim=True) / 127
        steps = (weight / scale).nan_to_num(0).double()
        return (steps.abs() + 0.5).floor() * steps.sign() * scale
    padded = F.pad(weight, (0, -weight.shape[1] % 32)).contiguous()
    blocks = gguf.quantize(padded.numpy(), gguf.GGMLQuantizationType[name])
    return wide(expanded(torch.from_numpy(blocks), name))[:, : weight.shape[1]]


def applied(c: Case, layer: Call, weight: Tensor, bias: Tensor, name: str) -> Any:
    dtype = F32 if c.is_gradient else c.pick(F32, F32, F16, BF16)
    x = c.tensor(dtype, [c.size(c.pick(3, 60), 1), weight.shape[1]], "finite")
    c.call("tl_linear_forward", prepared(c, "linear", layer), x, None, Result())
    inputs = rounded_input(x, name)
    # A weight is the sum of a product and an offset, each about as large as the row's largest.
    size = inputs.abs().sum(-1, keepdim=True) * weight.abs().amax(-1) + magnitude(bias)
    return near(F.linear(inputs, weight, wide(bias)), dtype, c.sums(x.shape[1] // 32 + 2) * size)


@cases({f"linear_{name.lower()}": name for name in QUANTIZATIONS})
def linear_quantizing(c: Case, name: str) -> Any:
    shape = [c.size(70, 1), c.size(c.pick(40, 700), 1)]
    weight = c.tensor(c.pick(F32, F16, BF16), shape, "finite", c.pick(1, 0.02))
    bias = c.tensor(F32, shape[:1], "finite")
    layer = Call("tl_linear_create", weight, bias, {"quantization": f"TL_QUANTIZATION_{name}"})
    return applied(c, layer, rounded_weight(weight, name), bias, name)


@case
def linear_int16_inputs(c: Case) -> Any:
    name, inputs = c.pick("INT8", "Q8_0"), c.size(c.pick(40, 700), 1)
    weight, x = (c.tensor(F32, [c.size(most, 1), inputs], "finite") for most in (70, 30))
    options = {"quantization": f"TL_QUANTIZATION_{name}", "flags": "TL_LINEAR_INT16_INPUTS"}
    c.call("tl_linear_forward", Call("tl_linear_create", weight, None, options), x, None, Result())
    parts = rounded_input(x, name, 32512), rounded_weight(weight, name)
    return near(F.linear(*parts), F32, c.sums(inputs // 32 + 2) * F.linear(*map(magnitude, parts)))


@case
def linear_bf16_dot(c: Case) -> Any:
    """The input needs no rounding, so that any CPU gives this result."""
    inputs = c.size(c.pick(40, 700), 1)
    weight, x = (c.tensor(F32, [c.size(most, 1), inputs], "finite") for most in (70, 30))
    layer = Call("tl_linear_create", weight, None, {"flags": "TL_LINEAR_BF16_DOT"})
    x = x.to(BF16).float()
    c.call("tl_linear_forward", layer, x, None, Result())
    parts = wide(x), wide(weight.to(BF16))
    return near(F.linear(*parts), F32, c.sums(inputs) * F.linear(*map(magnitude, parts)))


def rotated(x: Tensor) -> Tensor:
    """By butterflies in f32, since another order of sums could round an input the other way."""
    x = F.pad(x.float(), (0, -x.shape[1] % 32))
    sizes = [256] * (x.shape[1] // 256) + [size for size in (128, 64, 32) if x.shape[1] & size]
    blocks = []
    for block, size in zip(x.split(sizes, -1), sizes, strict=True):
        block = block * size**-0.5
        for level in range(size.bit_length() - 1):
            first, second = block.reshape(len(x), -1, 2, 2**level).unbind(2)
            block = torch.stack([first + second, first - second], 2)
        blocks.append(block.flatten(1))
    return torch.cat(blocks, -1)


@cases({"linear_int8_rotated": "INT8_ROTATED"})
def linear_rotating(c: Case, name: str) -> Any:
    weight = c.tensor(c.pick(F32, BF16), [c.size(70, 1), c.size(c.pick(40, 700), 1)], "finite")
    x = c.tensor(F32, [c.size(c.pick(3, 60), 1), weight.shape[1]], "finite")
    layer = Call("tl_linear_create", weight, None, {"quantization": f"TL_QUANTIZATION_{name}"})
    c.call("tl_linear_forward", prepared(c, "linear", layer), x, None, Result())
    inputs, weights = rounded_input(rotated(x), "INT8"), rounded_weight(rotated(weight), "INT8")
    size = F.linear(inputs.abs(), weights.abs())
    return near(F.linear(inputs, weights), F32, c.sums(x.shape[1] // 32 + 2) * size)


@cases({f"linear_from_{name.lower()}": name for name in FORMATS})
def linear_from_blocks(c: Case, name: str) -> Any:
    elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    outputs = c.size(40, 1)
    blocks = blocks_of(c, name, [outputs, c.size(768 // elements, 1) * elements])
    blocks = blocks.contiguous().view(-1, size)
    blocks = torch.where(expanded(blocks, name).abs().amax(-1, keepdim=True) < 50, blocks, 0)
    blocks, bias = blocks.view(outputs, -1), c.tensor(F32, [outputs], "finite")
    options = {"blocks": f"TL_BLOCK_{name}", "quantization": "TL_QUANTIZATION_NONE"}
    layer = Call("tl_linear_create", blocks, bias, options)
    return applied(c, layer, wide(expanded(blocks, name)), bias, name)


@cases({f"lstm_{name.lower()}": name for name in (*QUANTIZATIONS, "BF16")})
def lstm_quantizing(c: Case, name: str) -> Any:
    """One step, since a later one may round a state the other way."""
    inputs, hidden, batch = c.size(300, 1), c.size(40, 1), c.size(20, 1)
    weights = [c.tensor(F32, [4 * hidden, k], "finite", k**-0.5) for k in (inputs, hidden)]
    x, *state = (c.tensor(F32, [1, batch, k], "finite") for k in (inputs, hidden, hidden))
    options = {"quantization": f"TL_QUANTIZATION_{name}"}
    if name == "BF16":
        options = {"flags": "TL_RNN_BF16_DOT"}
        x, state[0] = x.to(BF16).float(), state[0].to(BF16).float()
    layer = Call("tl_rnn_create", "TL_CELL_LSTM", [*weights, None, None], options)
    c.call("tl_rnn_forward", layer, x, None, *state, Result(), None, None)

    module = torch.nn.LSTM(inputs, hidden, bias=False, dtype=F64)
    for parameter, weight in zip(module.parameters(), weights, strict=True):
        parameter.data.copy_(rounded_weight(weight, name))
    y, _ = module(rounded_input(x, name), (rounded_input(state[0], name), wide(state[1])))
    return near(y, F32, (inputs + hidden) ** 0.5 * (2 + wide(state[1]).abs()))
