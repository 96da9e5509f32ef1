"""Recurrent layers, attention and rotary position embedding (RoPE)."""

import math
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from case import NAN, Bundle, Call, Case, Result, Text, Updated, case, cases, like
from expect import BF16, BOOL, F16, F32, F64, FLOATS, INTEGERS, Expected, near, wide
from products import prepared
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


def recurrent_layer(c: Case, module: Any) -> Call:
    """Gives `module` random weights, of the size that PyTorch starts them at."""
    dtype, weights = c.stored_dtype(), {}
    for name, parameter in module.named_parameters():
        scale = (3 * parameter.shape[-1]) ** -0.5
        weights[name] = c.tensor(dtype, parameter.shape, "finite", scale)
        parameter.copy_(weights[name])
    if c.spoils():
        x = c.pick(*[*weights.values()][1:])
        c.substitute(x, x.new_zeros(c.spoiled_shape(x.shape)), "a weight's shape is wrong")
    cell, from_bundle = f"TL_CELL_{module.mode}", c.chance(0.3)
    both_ways = module.bidirectional and not from_bundle
    flags = c.flags(TL_RNN_BIDIRECTIONAL=both_ways, TL_RNN_BATCH_FIRST=module.batch_first)
    options = None if flags == "0" else {"flags": flags}
    if from_bundle:
        bundle = Bundle({f"rnn.{name}": x for name, x in weights.items()})
        layer = Call("tl_rnn_from_bundle", cell, bundle, Text("rnn."), options)
        return prepared(c, "rnn", layer, cell)
    suffixes = [name.removeprefix("weight_ih") for name in weights if "weight_ih" in name]
    stems = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    listed = [weights.get(stem + suffix) for suffix in suffixes for stem in stems]
    return prepared(c, "rnn", Call("tl_rnn_create", cell, listed, options), cell)


def sprinkled(c: Case, x: Tensor) -> Tensor:
    """In some cases with one NaN, which must reach all that depends on it and nothing else."""
    if c.is_special and x.dtype in FLOATS and x.numel():
        x = x.contiguous()
        x.view(-1)[c.between(0, x.numel() - 1)] = NAN
    return x


@cases({"lstm": (torch.nn.LSTM, 2), "gru": (torch.nn.GRU, 1)})
def recurrent(c: Case, kind: Any, state_count: int) -> Any:
    inputs, hidden, layers = c.size(50, 1), c.size(70, 1), c.pick(1, 1, 2, 3)
    steps, batch = c.size(12, 1), c.pick([c.size(20)], [c.size(20)], [1], [])
    settings = {name: c.chance(0.5) for name in ("bias", "batch_first", "bidirectional")}
    module = kind(inputs, hidden, layers, dtype=F64, **settings)
    layer = recurrent_layer(c, module)
    x, lengths = sprinkled(c, c.tensor(F32, [steps, *batch, inputs], "finite")), None
    if batch and batch[0] and c.chance(0.5):
        lengths = c.integers(batch, 1, steps).to(c.pick(*INTEGERS))
        x = x.masked_fill((torch.arange(steps)[:, None] >= lengths)[..., None], NAN)
        if c.spoils():
            c.substitute(lengths, lengths + c.pick(steps, -steps - 1), "a length is out of range")
    x = x.transpose(0, 1) if module.batch_first and batch else x
    if c.spoils():
        c.substitute(x, c.pick(x[..., 1:], x[None, None], x.double()), "x does not fit")
    shape = [layers * (1 + module.bidirectional), *batch, hidden]
    states = [c.operand(F32, shape) if c.chance(0.5) else None for _ in range(state_count)]
    results = [Result(), *(c.maybe(Result()) for _ in states)]
    absent = [None] * (2 - state_count)
    c.call("tl_rnn_forward", layer, x, lengths, *states, *absent, *results, *absent)

    first = [torch.zeros(shape, dtype=F64) if state is None else wide(state) for state in states]
    c.refuse(any([*state.shape] != shape for state in first), "a state does not fit")
    start = first if state_count == 2 else first[0]
    if lengths is None:
        y, last = module(wide(x), start)
    else:
        packed = pack_padded_sequence(wide(x), lengths.long(), module.batch_first, False)
        y, last = module(packed, start)
        y = pad_packed_sequence(y, module.batch_first, total_length=steps)[0]
    outputs = [y, *(last if state_count == 2 else [last])]
    # A gate's terms come to about the root of their number. Such weights damp the errors of earlier
    # steps, and each layer adds its own.
    terms = max(inputs, 2 * hidden) + hidden
    error = layers * (c.sums(terms) + math.sqrt(terms))
    wanted = [y for y, result in zip(outputs, results, strict=True) if result]
    return [near(y, F32, error * (0.5 + y.abs())) for y in wanted]


def as_in_flash_attention(y: Tensor, scores: Tensor) -> Tensor:
    """`y`, with two terms that cancel until their saved factors are moved. A backward pass in
    linear memory takes each row's sum of dP * P as that of dO * O, which rounds on its own."""
    total = F.pad(scores, [0, 1], value=-1e30).logsumexp(-1, keepdim=True)  # finite with no keys
    zero = total - total.detach()
    return y + (zero * y.detach() - zero * y.detach())


def attended(
    c: Case,
    operands: list[Tensor],
    mask: Any,
    is_causal: bool,
    scale: Any,
    position: int,
    window: int,
) -> Expected:
    q, k, v = map(wide, operands)
    c.refuse(k.shape[-2] != v.shape[-2], "keys and values differ in number")
    # In PyTorch a NaN reaches the queries that it is hidden from too, so it is tracked separately.
    nans = (v.isnan() | k.isnan().any(-1, keepdim=True)).double()
    k, v = k.nan_to_num(), v.nan_to_num()
    # PyTorch does not broadcast or check empty operands.
    leading = torch.broadcast_shapes(k.shape[:-2], v.shape[:-2])
    k, v, nans = (x.expand(*leading, -1, -1) for x in (k, v, nans))
    repeated = k
    if leading:
        heads = q.shape[-3] if q.dim() > 2 and q.shape[-3] != 1 else leading[-1]
        c.refuse(heads % leading[-1], "the heads do not split into groups")
        repeated = k.repeat_interleave(heads // leading[-1], -3)
    factor = q.shape[-1] ** -0.5 if scale is None else scale
    products = (q.abs() @ repeated.abs().mT) * abs(factor)
    q, added = q.expand(*products.shape[:-1], -1), torch.zeros_like(products)
    if mask is not None:
        added += torch.where(mask, 0, -math.inf) if mask.dtype == BOOL else mask
    if is_causal:
        added = added.masked_fill(torch.ones_like(added, dtype=BOOL).triu(position + 1), -math.inf)
    if window:  # as transformers' `sliding_window_overlay`: key > query - window
        expired = torch.ones_like(added, dtype=BOOL).tril(position - window)
        added = added.masked_fill(expired, -math.inf)
    is_plain = mask is None and position == window == 0
    # PyTorch's plain kernel takes either a mask or `is_causal`, and has no position.
    masking = {"is_causal": is_causal} if is_plain else {"attn_mask": added}
    attend = partial(F.scaled_dot_product_attention, scale=scale, enable_gqa=k.dim() > 2, **masking)
    with sdpa_kernel(SDPBackend.MATH):
        y, size = attend(q, k, v), attend(q, k, v.abs())
        y = y.masked_fill(attend(torch.zeros_like(q), k, nans) > 0, NAN)
    if c.is_gradient:
        y = as_in_flash_attention(y, q @ repeated.mT * factor + added)
    # An error in a score is a relative one in its weight, and in the sum of the weights.
    score_error = c.sums(q.shape[-1]) * products + added.abs().nan_to_num(0, 0, 0)
    error = F.pad(score_error, [0, 1]).amax(-1, keepdim=True) + 2 + c.sums(k.shape[-2])
    return near(y, operands[0].dtype, error * size)


def attention_options(
    c: Case, is_causal: bool, is_said: bool, scale: Any, window: int
) -> dict[str, Any] | None:
    flags = c.flags(
        TL_ATTENTION_CAUSAL=is_said and is_causal,
        TL_ATTENTION_NOT_CAUSAL=is_said and not is_causal,
        TL_ATTENTION_SCALED=scale is not None,
    )
    options: dict[str, Any] = {} if flags == "0" else {"flags": flags}
    options |= {} if scale is None else {"scale": scale}
    return (options | ({"sliding_window": window} if window else {})) or None


def cache_dtype(c: Case, dtype: Any) -> Any:
    return c.pick(F32, F16, BF16) if dtype == F32 else dtype


@cases({"attention": False, "attention_cached": True})
def attention(c: Case, is_cached: bool) -> Any:
    dtype, batch = c.dtype(FLOATS), [c.size(2) for _ in range(c.pick(0, 1, 1, 2))]
    queries, keys = c.size(c.pick(2, 90, 90)), c.size(c.pick(30, 600))
    features, width = c.size(80, 1), c.size(80)
    groups = [c.size(3, 1)] if batch or c.chance(0.7) else []
    heads = [count * c.pick(1, 1, 2, 3) for count in groups]
    position = keys - min(keys, c.pick(queries, queries, c.size(9))) if is_cached else 0
    own, shared = c.pick((batch, c.part_of(batch)), (c.part_of(batch), batch))
    shared = batch if is_cached else shared
    query = c.tensor(dtype, [*own, *heads, queries, features], "finite", c.pick(1, 1, 8))
    key = c.operand(dtype, [*shared, *groups, keys - position, features])
    value = c.operand(dtype, [*shared, *groups, keys - position, width])
    scores = [*batch, *heads, queries, keys]
    mask = c.loose(c.pick(BOOL, dtype), c.part_of(scores)) if c.chance(0.6) else None
    if mask is not None and mask.dtype in FLOATS and c.chance(0.5):
        mask = mask.masked_fill(c.uniform(mask.shape) < c.pick(0.3, 0.9), -math.inf)
    query = sprinkled(c, query) if mask is None and c.chance(0.5) else query
    key, value = c.pick((sprinkled(c, key), value), (key, sprinkled(c, value)))
    is_causal, scale = c.chance(0.5), c.pick(None, None, 1, 0.05, 0, -0.3)
    is_said = is_causal != is_cached or c.chance(0.3)
    is_said |= is_cached and 1 < keys - position != queries
    window = c.size(c.pick(9, 400), 1) if is_causal and c.chance(0.4) else 0
    is_said |= window != 0 and keys - position != queries
    options = attention_options(c, is_causal, is_said, scale, window)
    operands, rest = [query, key, value], (mask, options, like(query))
    if not is_cached:
        c.call("tl_attention", *operands, *rest)
        return attended(c, operands, mask, is_causal, scale, 0, window)
    capacity = keys + c.unless_spoiled(c.pick(0, 1, 9), -min(keys, 1))
    shapes = [[*batch, *groups, capacity, size] for size in (features, width)]
    caches = [c.tensor(cache_dtype(c, dtype), shape, "finite").contiguous() for shape in shapes]
    for cache in caches:
        cache[..., position:, :] = NAN if dtype in FLOATS else 0
    c.call("tl_attention_cached", *operands, *map(Updated, caches), position, *rest)
    c.refuse(capacity < keys, "the caches have no room")
    caches = [
        cache.slice_scatter(new.to(cache.dtype), -2, position, keys)
        for cache, new in zip(caches, operands[1:], strict=True)
    ]
    operands[1:] = [cache[..., :keys, :] for cache in caches]
    return [*caches, attended(c, operands, mask, is_causal, scale, position, window)]


@case
def attention_cached_batch(c: Case) -> Any:
    dtype, batch, groups = c.dtype(FLOATS), c.size(4), c.size(2, 1)
    heads, tokens, earlier = groups * c.pick(1, 2, 3), c.size(c.pick(2, 80)), c.size(c.pick(9, 400))
    features, width = c.size(70, 1), c.size(70, 1)
    positions = c.integers([batch], 0, earlier).to(c.pick(*INTEGERS[1:4]))
    lengths = c.integers([batch], 0, tokens).to(c.pick(*INTEGERS[1:4])) if c.chance(0.7) else None
    starts, counts = positions.tolist(), [tokens] * batch if lengths is None else lengths.tolist()
    longest = max((start + count for start, count in zip(starts, counts, strict=True)), default=0)
    capacity = longest + c.unless_spoiled(c.pick(0, 1, 9), -min(longest, 1))
    query = c.tensor(dtype, [batch, heads, tokens, features], "finite")
    new = [c.tensor(dtype, [batch, groups, tokens, size], "finite") for size in (features, width)]
    shapes = [[batch, groups, capacity, size] for size in (features, width)]
    caches = [c.tensor(cache_dtype(c, dtype), shape, "finite").contiguous() for shape in shapes]
    for cache in caches:
        for row, start in enumerate(starts):
            cache[row, :, start:] = NAN if dtype in FLOATS else 0
    scores = [batch, heads, tokens, longest]
    mask = c.tensor(c.pick(BOOL, dtype), c.part_of(scores), "finite") if c.chance(0.4) else None
    is_causal, scale = c.chance(0.8), c.pick(None, None, 0.05)
    window = c.size(c.pick(9, 300), 1) if is_causal and c.chance(0.4) else 0
    options = attention_options(c, is_causal, not is_causal or c.chance(0.3), scale, window)
    inputs = [query, *new, *map(Updated, caches), positions, lengths, mask]
    c.call("tl_attention_cached_batch", *inputs, options, like(query))
    c.refuse(capacity < longest, "the caches have no room")

    caches = [cache.clone() for cache in caches]
    y, low, high = (query.new_zeros([batch, heads, tokens, width]) for _ in range(3))
    for row, (start, count) in enumerate(zip(starts, counts, strict=True)):
        end = start + count
        for cache, appended in zip(caches, new, strict=True):
            cache[row, :, start:end] = appended[row, :, :count]
        operands = [query[row, :, :count], *(cache[row, :, :end] for cache in caches)]
        part = None if mask is None else mask.expand(scores)[row, :, :count, :end]
        alone = attended(c, operands, part, is_causal, scale, start, window)
        y[row, :, :count] = alone.value
        low[row, :, :count], high[row, :, :count] = alone.bounds or (alone.value, alone.value)
    return [*caches, Expected(y, (low, high))]


@cases({"rotary": False, "rotary_at": True})
def rotary(c: Case, is_indexed: bool) -> Any:
    pairs, rows = c.size(40, 1), c.size(100, 1)
    leading = [c.size(5) for _ in range(c.between(0, 2))] + [c.size(20)]
    x = c.tensor(c.dtype(FLOATS), [*leading, 2 * pairs + c.unless_spoiled(c.pick(0, 0, 1, 9), -1)])
    shape = [rows, pairs] if is_indexed else [*c.part_of(leading), pairs]
    cosines, sines = c.tensor(x.dtype, shape, "finite"), c.operand(x.dtype, shape)
    is_interleaved = c.chance(0.5)
    kind = "TL_ROTARY_INTERLEAVED" if is_interleaved else "TL_ROTARY_HALVES"
    if is_indexed:
        positions = c.indices(c.part_of(leading), rows)
        c.call("tl_rotary_at", x, cosines, sines, positions, kind, Result())
        c.refuse(sines.shape != cosines.shape, "the tables differ in shape")
        c.refuse(1 < positions.dim() < len(leading), "the positions' axes are ambiguous")
        cosines, sines = (F.embedding(positions.long(), table) for table in (cosines, sines))
    else:
        c.call("tl_rotary", x, cosines, sines, kind, Result())
    c.refuse(sines.shape[-1] != pairs, "the tables differ in their pairs")
    cos, sin = (wide(table).expand(*leading, pairs) for table in (cosines, sines))
    first = torch.arange(pairs) * (2 if is_interleaved else 1)
    second = first + (1 if is_interleaved else pairs)
    a, b = wide(x).index_select(-1, first), wide(x).index_select(-1, second)
    y, size = wide(x).clone(), torch.zeros(x.shape, dtype=F64)
    y[..., first], size[..., first] = a * cos - b * sin, (a * cos).abs() + (b * sin).abs()
    y[..., second], size[..., second] = b * cos + a * sin, (b * cos).abs() + (a * sin).abs()
    return near(y, x.dtype, size)


@case
def rotary_tables(c: Case) -> Any:
    dtype, positions, pairs = c.dtype(FLOATS), c.unless_spoiled(c.size(300), -1), c.size(64, 1)
    base = c.pick(1e4, 5e5, 2.5)
    c.call("tl_rotary_tables", dtype, positions, pairs, base, Result(), Result())
    angles = torch.outer(torch.arange(positions), base ** (-torch.arange(pairs, dtype=F64) / pairs))
    error = 1 + angles * (1 + math.log(base))
    return [near(y, dtype, error, computed_in=F64) for y in (angles.cos(), angles.sin())]


def rope_scaling(c: Case, kind: str, pairs: int, original: int) -> dict[str, Any]:
    """Settings under the keys that transformers and `tl_rotary_options` share."""
    scaling: dict[str, Any] = {"factor": c.pick(1.0, 2.5, 8.0, 32.0)} if kind != "default" else {}
    if kind not in ("default", "linear"):
        scaling["original_max_position_embeddings"] = original
    if kind == "llama3":
        scaling |= {"low_freq_factor": c.pick(1.0, 0.5), "high_freq_factor": c.pick(4.0, 2.0)}
    if kind == "yarn":
        scaling |= c.pick({}, {"beta_fast": 8.0, "beta_slow": 2.0})
        scaling |= c.pick({}, {"mscale": 0.9, "mscale_all_dim": 0.7})
    if kind == "longrope":
        scaling |= {
            f"{end}_factor": (1 + 9 * c.uniform([pairs])).float() for end in ("short", "long")
        }
    if kind in ("yarn", "longrope") and c.chance(0.3):
        scaling["attention_factor"] = 1.25
    return scaling


@cases(
    {f"rotary_tables_{kind}": kind for kind in ("linear", "dynamic", "llama3", "yarn", "longrope")}
    | {"rotary_tables_scaled": "default"}
)
def rotary_tables_scaled(c: Case, kind: str) -> Any:
    dtype, positions, pairs = c.dtype(FLOATS), c.size(300), 1 + c.size(64, 1)
    base = c.pick(1e4, 5e5, 50.0)
    original = c.pick(max(positions, 2), max(positions - 1, 2), 2 + positions // 3, 256, 8192)
    scaling, truncates = rope_scaling(c, kind, pairs, original), kind != "yarn" or c.chance(0.5)
    options = {"rope_type": f"TL_ROPE_{kind.upper()}", **scaling}
    options |= {} if truncates else {"flags": "TL_ROTARY_NO_TRUNCATE"}
    if kind == "default" or c.chance(0.2):
        options["frequency_factors"] = (1 + 7 * c.uniform([pairs])).to(c.pick(*FLOATS))
    c.call("tl_rotary_tables_scaled", dtype, positions, pairs, base, options, Result(), Result())

    listed = {key: x.tolist() if isinstance(x, Tensor) else x for key, x in scaling.items()}
    config = SimpleNamespace(
        rope_theta=base,
        hidden_size=2 * pairs,
        num_attention_heads=1,
        max_position_embeddings=original,
        rope_scaling=listed | {"truncate": truncates},
    )
    frequencies, scale = ROPE_INIT_FUNCTIONS[kind](config, "cpu", seq_len=positions)
    frequencies = wide(frequencies) / options.get("frequency_factors", 1)
    angles = torch.outer(torch.arange(positions), frequencies)
    # transformers has the frequencies in f32. The error of an exponent grows by the logarithm of
    # the base, and that of a blend by the factor.
    blend = scaling["factor"] if kind in ("llama3", "yarn") else 0
    error = scale * (1 + angles * (4 + math.log(base) + blend))
    return [near(y * scale, dtype, error, computed_in=F32) for y in (angles.cos(), angles.sin())]
