"""Attention and RoPE, and the float operators of com.microsoft."""

from typing import Any

import numpy as np
from cases import BOOL, F32, I32, I64, Array, Case, Draw, constant, family, node
from onnx import helper


def microsoft(d: Draw, operator: str, operands: list[Any], outputs: int = 1, **others: Any) -> Case:
    return node(d, f"com.microsoft.{operator}", operands, outputs, **others).within(1e-4, 5e-5)


def merged(x: Array) -> Array:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


@family("Attention")
def attention(d: Draw) -> Case:
    batch, groups, repeats, queries, keys, size, width = d.shape(7, 7, 4)
    heads, past = groups * repeats, d.choice([0, 0, 3])
    shapes = [(heads, queries, size), (groups, keys, size), (groups, keys, width)]
    operands = [d.tensor([batch, *shape]) for shape in shapes]
    attributes: dict[str, Any] = {"is_causal": d.maybe(1, 0.5), "scale": d.maybe(0.3, 0.5)}
    if d.chance():
        operands = [merged(x) for x in operands]
        attributes |= {"q_num_heads": heads, "kv_num_heads": groups}
    leading = d.choice([[], [heads], [batch, 1], [batch, heads]])
    length = past + keys - (d.opset >= 24 and keys > 1 and d.chance(0.3))
    # The reference makes NaN of a bool mask that is also causal.
    dtype = F32 if attributes["is_causal"] else d.choice([F32, BOOL])
    mask = d.tensor([*leading, queries, length], dtype)
    mask[..., 0] = True
    operands.append(d.maybe(mask))
    if past:
        operands += [d.tensor([batch, groups, past, n]) for n in (size, width)]
    elif d.opset >= 24 and d.chance():
        operands[3] = mask if leading[:1] == [batch] and len(leading) == 2 else None
        if operands[3] is not None or batch == 1:
            operands += [None, None, d.tensor([batch], I64, 1, length)]
    softcap, outputs = d.maybe(1.5, 0.3), d.choice([3, 4]) if past else 1
    # The reference caps the scores of mode 0 too.
    mode = d.randint(1 if softcap else 0, 3)
    attributes |= {"softcap": softcap, "qk_matmul_output_mode": mode}
    return node(d, "Attention", operands, outputs, **attributes).by_reference()


@family("LinearAttention")
def linear_attention(d: Draw) -> Case:
    operator = d.choice(["LinearAttention", "com.microsoft.LinearAttention"])
    batch, groups, repeats, tokens, size = d.shape(5, 5, 3)
    width, rule = d.randint(1, 20), d.choice(["linear", "gated", "delta", "gated_delta"])
    decay = d.tensor([batch, tokens, d.choice([groups, groups * size])], F32, -1, 0)
    beta = d.tensor([batch, tokens, d.choice([groups, 1])], F32, 0, 1)
    operands = [
        *(d.tensor([batch, tokens, groups * n], F32, -1, 1) for n in (repeats * size, size, width)),
        d.maybe(d.tensor([batch, groups, size, width])),
        decay if "gated" in rule else None,
        beta if "delta" in rule else None,
    ]
    heads = {"q_num_heads": groups * repeats, "kv_num_heads": groups}
    return node(d, operator, operands, 2, update_rule=rule, scale=d.maybe(0.4), **heads)


def rotary_operands(d: Draw) -> tuple[Array, list[Array], Array, dict[str, Any]]:
    batch, heads, tokens, half = d.shape(4, 4)
    x, pairs = d.tensor([batch, heads, tokens, 2 * half]), d.choice([half, d.randint(1, half)])
    attributes = {"interleaved": d.maybe(1, 0.5), "num_heads": heads}
    attributes["rotary_embedding_dim"] = 2 * pairs if pairs != half else None
    tables = [d.tensor([12, pairs]) for _ in range(2)]
    return d.choice([x, merged(x)]), tables, d.tensor([batch, tokens], I64, 0, 11), attributes


@family("RotaryEmbedding")
def rotary(d: Draw) -> Case:
    x, tables, positions, attributes = rotary_operands(d)
    operands = [x, *tables, positions] if d.chance() else [x, *(t[positions] for t in tables)]
    return node(d, "RotaryEmbedding", operands, **attributes)


@family("microsoft.RotaryEmbedding")
def microsoft_rotary(d: Draw) -> Case:
    x, tables, positions, attributes = rotary_operands(d)
    if attributes["rotary_embedding_dim"] is None and d.chance():
        del attributes["num_heads"]
    positions = positions if d.chance() else d.tensor([1], I64, 0, 5)
    return microsoft(d, "RotaryEmbedding", [x, positions, *tables], **attributes)


def padding(d: Draw, batch: int, queries: int, keys: int, has_starts: bool) -> Array:
    ends = d.tensor([batch], I32, 1, keys)
    flags = d.tensor(d.choice([[batch, keys], [batch, queries, keys]]), I32, 0, 1)
    flags[..., 0] = 1
    spans = [np.concatenate([ends, ends // 2])] if has_starts else []
    return d.choice([None, ends, flags, *spans])


def attention_attributes(d: Draw, heads: int) -> dict[str, Any]:
    low = d.maybe(d.choice([-2.0, -3e38]), 0.4)
    return {"num_heads": heads, "scale": d.maybe(0.3, 0.5), "mask_filter_value": low}


@family("microsoft.Attention")
def microsoft_attention(d: Draw) -> Case:
    batch, heads, tokens, inputs, size = d.shape(5, 5)
    past, causal = d.choice([0, 0, 3]), d.maybe(1, 0.5)
    sizes = [heads * size] * 2 + [heads * (size if past else d.randint(1, 4))]
    operands = [
        d.tensor([batch, tokens, inputs], F32, -1, 1),
        d.tensor([inputs, sum(sizes)], F32, -1, 1),
        d.tensor([sum(sizes)]),
        padding(d, batch, tokens, past + tokens, not causal),
        d.tensor([2, batch, heads, past, size]) if past else None,
        None if past else d.maybe(d.tensor([d.choice([1, batch]), heads, tokens, tokens])),
    ]
    attributes = attention_attributes(d, heads) | {"unidirectional": causal}
    attributes["qkv_hidden_sizes"] = sizes if sizes[0] != sizes[2] else d.maybe(sizes)
    return microsoft(d, "Attention", operands, 2 if past else 1, **attributes)


@family("microsoft.MultiHeadAttention")
def multi_head_attention(d: Draw) -> Case:
    batch, heads, queries, keys, size = d.shape(5, 5)
    is_cached, past, causal = d.chance(0.25), d.choice([0, 3]), d.maybe(1, 0.4)
    past, keys = 0 if is_cached else past, queries if causal else keys
    key, value = (d.tensor([batch, heads, keys, size]) for _ in range(2))
    operands = [
        d.tensor([batch, queries, heads * size]),
        *(x if is_cached else merged(x) for x in (key, value)),
        d.maybe(d.tensor([3 * heads * size])),
        padding(d, batch, queries, past + keys, False),
        d.maybe(d.tensor([d.choice([1, batch]), d.choice([1, heads]), queries, past + keys])),
        *(d.tensor([batch, heads, past, size]) if past else None for _ in range(2)),
    ]
    attributes = attention_attributes(d, heads) | {"unidirectional": causal}
    return microsoft(d, "MultiHeadAttention", operands, 3 if past else 1, **attributes)


@family("microsoft.GroupQueryAttention")
def group_query_attention(d: Draw) -> Case:
    batch, groups, repeats = d.shape(3, 3, 3)
    heads, size, past, tokens = groups * repeats, 32, d.choice([0, 5]), d.choice([1, 1, 4])
    batch = 1 if past and tokens > 1 else batch  # ONNX Runtime takes no other
    starts = d.tensor([batch], I32, min(past, 1), past)
    starts[0] = past
    # A first prompt may be padded, and a cache that is shared with the next has spare rows.
    lengths = starts + tokens if past else d.tensor([batch], I32, 1, tokens)
    lengths[0], held = past + tokens, past + d.choice([0, 0, 6])
    operands = [d.tensor([batch, tokens, n * size], F32, -1, 1) for n in (heads, groups, groups)]
    if d.chance():
        operands = [np.concatenate(operands, 2), None, None]
    rotates, pairs = d.chance(), d.choice([8, size // 2])
    operands += [
        *(d.tensor([batch, groups, held, size]) for _ in range(2)),
        (lengths - 1).reshape(d.choice([[-1], [-1, 1]])),
        np.array(past + tokens, I32),
        *(d.tensor([12, pairs], F32, -1, 1) if rotates else None for _ in range(2)),
        d.maybe(d.tensor([batch, tokens], I64, 0, 7), 0.5) if rotates else None,
        d.maybe(d.tensor([d.choice([1, batch]), d.choice([1, heads]), tokens, past + tokens]), 0.3),
        d.maybe(d.tensor([heads]), 0.2),
    ]
    stage = d.maybe(d.randint(1, 2), 0.2) if tokens == 1 and min(starts) == past else None
    case = microsoft(
        d,
        "GroupQueryAttention",
        operands,
        4 if stage else 3,
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=int(rotates),
        rotary_interleaved=d.maybe(1, 0.5),
        local_window_size=None if stage else d.maybe(d.choice([-1, 1, 3]), 0.5),
        scale=d.maybe(0.3),
        softcap=d.maybe(1.5, 0.2),
        smooth_softmax=d.maybe(1, 0.2),
        qk_output=stage,
    )
    if not past:  # the results for padding are unspecified
        case.values["is_real"] = (np.arange(tokens) < lengths[:, None])[..., None]
        case.values["zero"] = np.zeros([], F32)
        case.nodes.append(helper.make_node("Where", ["is_real", "y0", "zero"], ["real"]))
        case.outputs[0], d.opset = "real", max(d.opset, 9)
    return case


@family("microsoft.SkipLayerNormalization")
def skip_layer_norm(d: Draw) -> Case:
    x, is_rms = d.tensor([*d.shape(2, 2), 8]), d.chance()
    skip = d.tensor(d.choice([x.shape, x.shape[1:], (1, *x.shape[1:])]))
    operands = [x, skip, d.tensor([8]), *(d.maybe(d.tensor([8])) for _ in range(2 - is_rms))]
    operator = "SkipSimplifiedLayerNormalization" if is_rms else "SkipLayerNormalization"
    case = microsoft(d, operator, operands, d.choice([1, 4]), epsilon=d.maybe(0.01))
    if len(case.outputs) == 4:  # ONNX Runtime leaves the statistics unset
        case.nodes[0].output[1:3] = ["", ""]
        del case.outputs[1:3]
    return case


@family("microsoft.EmbedLayerNormalization")
def embed_layer_norm(d: Draw) -> Case:
    shape, has_segments = d.shape(2, 2), d.chance()
    operands = [
        d.tensor(shape, I32, 0, 9),
        d.tensor(shape, I32, 0, 1) if has_segments else None,
        *(constant(d.tensor([rows, 8])) for rows in (10, 6)),
        constant(d.tensor([2, 8])) if has_segments else None,
        *(constant(d.tensor([8])) for _ in range(2)),
        d.maybe(d.tensor(shape, I32, 0, 1)),
        d.maybe(d.tensor([d.choice([1, shape[0]]), shape[1]], I32, 0, 5)),
    ]
    return microsoft(d, "EmbedLayerNormalization", operands, d.randint(2, 3), epsilon=d.maybe(0.01))


@family("microsoft.Gelu")
def gelu(d: Draw) -> Case:
    x, operator = d.tensor(d.shape(1, 3)), d.choice(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
    has_bias = operator == "BiasGelu" or (operator == "FastGelu" and d.chance())
    alpha = d.maybe(d.choice([1.0, 0.7])) if operator == "QuickGelu" else None
    return microsoft(d, operator, [x, d.tensor(x.shape[-1:]) if has_bias else None], alpha=alpha)


@family("microsoft.FusedMatMul")
def fused_matmul(d: Draw) -> Case:
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    operands = []
    attributes: dict[str, Any] = {}
    for name, sizes in [("A", [m, k]), ("B", [k, n])]:
        flips, moves = d.chance(), bool(batch) and d.chance(0.3)
        rows, columns = sizes[::-1] if flips else sizes
        operands.append(d.tensor([rows, *batch, columns] if moves else [*batch, rows, columns]))
        attributes |= {f"trans{name}": int(flips), f"transBatch{name}": int(moves)}
    return microsoft(d, "FusedMatMul", operands, alpha=d.maybe(0.5), **attributes)
