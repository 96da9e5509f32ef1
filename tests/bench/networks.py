"""The transformers in PyTorch, with no more Python between its kernels than they need."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Tensors = dict[str, Tensor]
Layer = Callable[[Tensor], Tensor]


def linear(weight: Tensor, bias: Tensor | None, packed_rows: int) -> Layer:
    """With `packed_rows`, the weights are prepared for oneDNN, as torch.compile prepares them."""
    weight = weight.contiguous()
    if not packed_rows:
        return lambda x: F.linear(x, weight, bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, packed_rows)
    apply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: apply(x, packed, bias, "none", [], "")


def norm(weights: Tensors, name: str, eps: float) -> Layer:
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    shape = list(weight.shape)
    return lambda x: F.layer_norm(x, shape, weight, bias, eps)


def minilm(weights: Tensors, batch: int, length: int, packed: bool) -> Layer:
    def dense(*names: str) -> Layer:
        weight, bias = (
            torch.cat([weights[f"{n}.{part}"] for n in names]) for part in ("weight", "bias")
        )
        return linear(weight, bias, batch * length * packed)

    words, positions, types = (
        weights[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    offsets, first_norm = (
        positions[:length] + types[0],
        norm(weights, "embeddings.LayerNorm", 1e-12),
    )
    blocks = [
        (
            dense(*(f"{layer}.attention.self.{role}" for role in ("query", "key", "value"))),
            dense(f"{layer}.attention.output.dense"),
            norm(weights, f"{layer}.attention.output.LayerNorm", 1e-12),
            dense(f"{layer}.intermediate.dense"),
            dense(f"{layer}.output.dense"),
            norm(weights, f"{layer}.output.LayerNorm", 1e-12),
        )
        for layer in (f"encoder.layer.{index}" for index in range(6))
    ]

    def forward(tokens: Tensor) -> Tensor:
        x = first_norm(F.embedding(tokens, words).add_(offsets))
        for project, mix, mix_norm, widen, narrow, last_norm in blocks:
            heads = project(x).view(batch, length, 3, 12, 32).permute(2, 0, 3, 1, 4).unbind()
            mixed = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            x = mix_norm(mix(mixed).add_(x))
            x = last_norm(narrow(F.gelu(widen(x))).add_(x))
        return x

    return forward


def gpt2(weights: Tensors, past: Tensors, start: int, count: int, packed: bool) -> Layer:
    """Reads `count` tokens into the cache at `start`: the first ones, or any single one."""

    def dense(name: str) -> Layer:
        return linear(weights[f"{name}.weight"].T, weights[f"{name}.bias"], count * packed)

    end, words = start + count, weights["transformer.wte.weight"]
    positions = weights["transformer.wpe.weight"][start:end]
    last_norm, head = norm(weights, "transformer.ln_f", 1e-5), linear(words, None, int(packed))
    blocks = [
        (
            [norm(weights, f"transformer.h.{index}.ln_{n}", 1e-5) for n in (1, 2)],
            [dense(f"transformer.h.{index}.attn.{name}") for name in ("c_attn", "c_proj")],
            [dense(f"transformer.h.{index}.mlp.{name}") for name in ("c_fc", "c_proj")],
            [past[f"past.{index}.{part}"][:, :, :end] for part in ("key", "value")],
        )
        for index in range(6)
    ]

    def forward(tokens: Tensor) -> Tensor:
        x = F.embedding(tokens, words).add_(positions)
        for (first, second), (project, mix), (widen, narrow), (keys, values) in blocks:
            query, key, value = project(first(x)).view(1, count, 3, 12, 64).permute(2, 0, 3, 1, 4)
            keys[:, :, start:], values[:, :, start:] = key, value
            mixed = F.scaled_dot_product_attention(query, keys, values, is_causal=count > 1)
            x = mix(mixed.transpose(1, 2).reshape(count, 768)).add_(x)
            x = narrow(F.gelu(widen(second(x)), approximate="tanh")).add_(x)
        return head(last_norm(x[-1:]))

    return forward


def gpt2_past(weights: dict[str, np.ndarray], text: np.ndarray) -> dict[str, np.ndarray]:
    """The cache of all but the last token, with room for that one."""
    names = [f"past.{index}.{part}" for index in range(6) for part in ("key", "value")]
    past = {name: torch.zeros(1, 12, len(text), 64) for name in names}
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    gpt2(tensors, past, 0, len(text) - 1, packed=False)(torch.from_numpy(text[:-1]))
    return {name: tensor.numpy() for name, tensor in past.items()}


def llama(path: Path, text: Tensor) -> Tensor:
    """The logits that follow each row of `text`, in f32 from the values in a GGUF file."""
    import gguf

    file = gguf.GGUFReader(path)
    weights = {
        tensor.name.removesuffix(".weight"): torch.tensor(
            gguf.dequantize(tensor.data, tensor.tensor_type)
        )
        for tensor in file.tensors
    }
    depth, width, base, eps = (
        file.fields[f"llama.{key}"].contents()
        for key in (
            "block_count",
            "rope.dimension_count",
            "rope.freq_base",
            "attention.layer_norm_rms_epsilon",
        )
    )
    frequencies = base ** -(torch.arange(0, width, 2).double() / width)
    turns = torch.exp(1j * torch.arange(text.shape[1])[:, None] * frequencies).cfloat()

    def rms_norm(x: Tensor, name: str) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], weights[name], eps)

    def rotated(heads: Tensor) -> Tensor:
        """GGUF's Llama rotates adjacent pairs."""
        pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2)

    x = F.embedding(text, weights["token_embd"])
    for block in (f"blk.{index}" for index in range(depth)):
        y = rms_norm(x, f"{block}.attn_norm")
        query, key, value = (
            F.linear(y, weights[f"{block}.attn_{role}"]).unflatten(-1, (-1, width)).transpose(1, 2)
            for role in "qkv"
        )
        mixed = F.scaled_dot_product_attention(
            rotated(query), rotated(key), value, is_causal=True, enable_gqa=True
        )
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), weights[f"{block}.attn_output"])
        y = rms_norm(x, f"{block}.ffn_norm")
        gate, up = (F.linear(y, weights[f"{block}.ffn_{role}"]) for role in ("gate", "up"))
        x = x + F.linear(F.silu(gate) * up, weights[f"{block}.ffn_down"])
    return F.linear(rms_norm(x[:, -1], "output_norm"), weights["token_embd"])
