"""Expanding block-quantised data, against the gguf package."""

from typing import Any

import gguf
import numpy as np
import torch
from case import Case, Result, cases
from expect import FLOATS
from torch import Tensor

# The package can quantise to the first five only.
FORMATS = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K")


def blocks_of(c: Case, name: str, shape: list[int]) -> Tensor:
    """Random bytes, whose scales are any f16 at all, or quantised normal numbers."""
    kind = gguf.GGMLQuantizationType[name]
    if name in FORMATS[:5] and all(shape) and c.chance(0.5):
        x = c.numbers.standard_normal(shape).astype(np.float32) * c.pick(1e-6, 0.02, 100)
        return torch.from_numpy(gguf.quantize(x, kind))
    return c.integers(gguf.quant_shape_to_byte_shape(shape, kind), 0, 255).to(torch.uint8)


def expanded(blocks: Tensor, name: str) -> Tensor:
    kind = gguf.GGMLQuantizationType[name]
    if blocks.numel() == 0:
        return torch.zeros(gguf.quant_shape_from_byte_shape(blocks.shape, kind))
    with np.errstate(all="ignore"):
        return torch.from_numpy(gguf.dequantize(blocks.numpy(), kind))


@cases({f"dequantize_{name.lower()}": name for name in FORMATS})
def dequantize(c: Case, name: str) -> Any:
    dtype = c.dtype(FLOATS)
    elements, _ = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    outer = [c.size(5) for _ in range(c.pick(0, 0, 1, 1, 2, 3))]
    blocks = blocks_of(c, name, [*outer, c.pick(1, c.size(2560 // elements)) * elements])
    if c.spoils():
        c.substitute(blocks, blocks.new_zeros([*outer, blocks.shape[-1] + 1]), "a block is cut")
    c.call("tl_dequantize", blocks, f"TL_BLOCK_{name}", dtype, Result("row-major"))
    return expanded(blocks, name).to(dtype)
