"""Linear and recurrent layers on plain tensors, whose weights have gradients too."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from case import NAN, Case, Result, case, cases
from expect import F32, F64, FLOATS, INTEGERS, magnitude, near, wide
from products import activated, activation_options, has_zero_slope
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


@case
def linear_apply(c: Case) -> Any:
    dtype, inputs, outputs = c.dtype(FLOATS), c.size(c.pick(40, 700)), c.size(c.pick(9, 150))
    rows = [c.size(c.pick(3, 12)) for _ in range(c.between(0, 3))]
    x = c.tensor(dtype, [*rows, inputs], "special")
    weight = c.tensor(dtype, [outputs, inputs], "finite", c.pick(1, 0.1))
    bias = c.operand(dtype, [outputs]) if c.chance(0.7) else None
    options = activation_options(c)
    if has_zero_slope(options):
        options["flags"] = c.flags(TL_LINEAR_SLOPED=True)
    c.call("tl_linear_apply", x, weight, bias, options or None, Result())
    c.refuse(bias is not None and bias.shape != (outputs,), "the bias is not [outputs]")
    size = F.linear(*map(magnitude, (x, weight, bias)))
    y = F.linear(*map(wide, (x, weight, bias)))
    return activated(options, y, dtype, c.sums(inputs + 1) * size)


@cases({"lstm_apply": (torch.nn.LSTM, 2), "gru_apply": (torch.nn.GRU, 1)})
def recurrent_apply(c: Case, kind: Any, state_count: int) -> Any:
    dtype, layers = c.dtype([F32, F64]), c.pick(1, 1, 2, 3)
    inputs, hidden, steps = c.size(50, 1), c.size(70, 1), c.size(12, 1)
    has_bias, batch_first, both_ways = (c.chance(0.5) for _ in range(3))
    module = kind(inputs, hidden, layers, has_bias, batch_first, bidirectional=both_ways, dtype=F64)
    weights = {
        name: c.tensor(dtype, parameter.shape, "finite", (3 * parameter.shape[-1]) ** -0.5)
        for name, parameter in module.named_parameters()
    }
    listed = [
        weights.get(f"{stem}_l{layer}{direction}")
        for layer in range(layers)
        for direction in ("", "_reverse")[: 1 + both_ways]
        for stem in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    ]
    batch = c.pick([c.size(30, 1)], [c.size(4, 1)], [])
    x, lengths = c.tensor(dtype, [steps, *batch, inputs], "finite"), None
    if batch and c.chance(0.5):
        lengths = c.integers(batch, 1, steps).to(c.pick(*INTEGERS))
        x[torch.arange(steps)[:, None] >= lengths] = NAN if dtype in FLOATS else 0
    x = x.transpose(0, 1) if batch_first and batch else x
    if c.spoils():
        c.substitute(x, c.pick(x[..., 1:], x.half()), "x does not fit")
    shape = [len(listed) // 4, *batch, hidden]
    states = [c.maybe(c.tensor(dtype, shape, "finite")) for _ in range(state_count)]
    results = [Result(), *(c.maybe(Result()) for _ in states)]
    flags = c.flags(TL_RNN_BIDIRECTIONAL=both_ways, TL_RNN_BATCH_FIRST=batch_first)
    settings, absent = [f"TL_CELL_{module.mode}", {"flags": flags}], [None] * (2 - state_count)
    c.call("tl_rnn_apply", x, listed, lengths, *states, *absent, *settings, *results, *absent)

    first = tuple(torch.zeros(shape, dtype=F64) if h is None else wide(h) for h in states)
    given: Any = wide(x)
    if lengths is not None:
        given = pack_padded_sequence(given, lengths.long(), batch_first, False)
    parameters = {name: wide(weight) for name, weight in weights.items()}
    y, last = functional_call(module, parameters, (given, first if state_count == 2 else first[0]))
    if lengths is not None:
        y = pad_packed_sequence(y, batch_first, total_length=steps)[0]
    # The errors are those of a prepared layer: see sequences.py.
    terms = max(inputs, 2 * hidden) + hidden
    error = layers * (c.sums(terms) + math.sqrt(terms))
    outputs = zip([y, *(last if state_count == 2 else [last])], results, strict=True)
    return [near(y, dtype, error * (0.5 + y.abs())) for y, result in outputs if result]
