"""Recurrent layers, attention and rotary position embedding (RoPE)."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from case import NAN, Bundle, Call, Case, Result, Text, Updated, case, cases, like
from expect import BOOL, F32, F64, FLOATS, INTEGERS, Expected, near, wide
from products import prepared
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def recurrent_layer(c: Case, module: Any) -> Call:
    """Gives `module` random weights, of the size that PyTorch starts them at."""
    dtype, weights = c.dtype(FLOATS), {}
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


def attended(
    c: Case, operands: list[Tensor], mask: Any, is_causal: bool, scale: Any, position: int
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
    products = (q.abs() @ repeated.abs().mT) * abs(q.shape[-1] ** -0.5 if scale is None else scale)
    q, added = q.expand(*products.shape[:-1], -1), torch.zeros_like(products)
    if mask is not None:
        added += torch.where(mask, 0, -math.inf) if mask.dtype == BOOL else mask
    if is_causal:
        added = added.masked_fill(torch.ones_like(added, dtype=BOOL).triu(position + 1), -math.inf)
    # PyTorch's plain kernel takes either a mask or `is_causal`, and has no position.
    masking = {"is_causal": is_causal} if mask is None and position == 0 else {"attn_mask": added}
    attend = partial(F.scaled_dot_product_attention, scale=scale, enable_gqa=k.dim() > 2, **masking)
    with sdpa_kernel(SDPBackend.MATH):
        y, size = attend(q, k, v), attend(q, k, v.abs())
        y = y.masked_fill(attend(torch.zeros_like(q), k, nans) > 0, NAN)
    # An error in a score is a relative one in its weight, and in the sum of the weights.
    score_error = c.sums(q.shape[-1]) * products + added.abs().nan_to_num(0, 0, 0)
    error = F.pad(score_error, [0, 1]).amax(-1, keepdim=True) + 2 + c.sums(k.shape[-2])
    return near(y, operands[0].dtype, error * size)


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
    flags = c.flags(
        TL_ATTENTION_CAUSAL=is_said and is_causal,
        TL_ATTENTION_NOT_CAUSAL=is_said and not is_causal,
        TL_ATTENTION_SCALED=scale is not None,
    )
    options = {"flags": flags} | ({} if scale is None else {"scale": scale})
    operands, rest = [query, key, value], (mask, None if flags == "0" else options, like(query))
    if not is_cached:
        c.call("tl_attention", *operands, *rest)
        return attended(c, operands, mask, is_causal, scale, 0)
    capacity = keys + c.unless_spoiled(c.pick(0, 1, 9), -min(keys, 1))
    shapes = [[*batch, *groups, capacity, size] for size in (features, width)]
    caches = [c.tensor(dtype, shape, "finite").contiguous() for shape in shapes]
    for cache in caches:
        cache[..., position:, :] = NAN if dtype in FLOATS else 0
    c.call("tl_attention_cached", *operands, *map(Updated, caches), position, *rest)
    c.refuse(capacity < keys, "the caches have no room")
    caches = [
        caches[i].slice_scatter(new, -2, position, keys) for i, new in enumerate(operands[1:])
    ]
    operands[1:] = [cache[..., :keys, :] for cache in caches]
    return [*caches, attended(c, operands, mask, is_causal, scale, position)]


@case
def rotary(c: Case) -> Any:
    pairs = c.size(40, 1)
    leading = [c.size(5) for _ in range(c.between(0, 2))] + [c.size(20)]
    x = c.tensor(c.dtype(FLOATS), [*leading, 2 * pairs + c.unless_spoiled(c.pick(0, 0, 1, 9), -1)])
    shape = [*c.part_of(leading), pairs]
    cosines, sines = c.tensor(x.dtype, shape, "finite"), c.operand(x.dtype, shape)
    is_interleaved = c.chance(0.5)
    kind = "TL_ROTARY_INTERLEAVED" if is_interleaved else "TL_ROTARY_HALVES"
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
