"""Batch norm in training, and dropout on attention's weights."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from case import Case, Updated, case, like
from expect import BOOL, F32, F64, FLOATS, near, wide
from norms import affine, eps_of, size_of, standardised_error
from sequences import as_in_flash_attention
from torch import Tensor


@case
def batch_norm_train(c: Case) -> Any:
    shape = [c.size(c.pick(4, 40)), c.size(20), *(c.size(12) for _ in range(c.between(0, 3)))]
    x = c.tensor(c.dtype((F32, F64)), shape, scale=c.pick(1, 0.01, 30)) + c.pick(0, 0, 5, 1000)
    weight, bias = affine(c, x, shape[1:2])
    running = [c.operand(x.dtype, shape[1:2]) for _ in range(c.pick(0, 2, 2))]
    momentum, eps = c.unless_spoiled(c.pick(0.1, 0, 1), -0.1, 2), eps_of(c, 1e-5, 0.5)
    state: list[Any] = [*map(Updated, running)] or [None, None]
    c.call("tl_batch_norm_train", x, *state, weight, bias, momentum, eps, like(x))
    c.refuse(not 0 <= momentum <= 1, "momentum is out of range")
    given = [part for part in (*running, weight, bias) if part is not None]
    c.refuse(any(part.shape != x.shape[1:2] for part in given), "a shape is not [C]")
    if x.numel() == 0:  # PyTorch fails on no channels
        return [*running, x]
    updated = [wide(part).clone() for part in running]
    mean, variance = updated or (None, None)
    F.batch_norm(wide(x).detach(), mean, variance, None, None, True, momentum, eps)
    rows = wide(x).detach().transpose(0, 1).flatten(1)
    # PyTorch sums a channel in one chain, so a large mean would cost its own f64 result precision.
    centred = wide(x) - rows.mean(1).nan_to_num(0, 0, 0).reshape(-1, *[1] * (x.dim() - 2))
    y = F.batch_norm(centred, None, None, wide(weight), wide(bias), True, momentum, eps)
    error = standardised_error(c, rows, eps).reshape(x.transpose(0, 1).shape).transpose(0, 1)
    error = error * size_of(weight, 1, x.dim() - 2) + size_of(bias, 0, x.dim() - 2)
    sizes = (rows.abs().mean(1), rows.var(1))
    averages = [
        near(new, x.dtype, 2 * wide(old).abs() + (2 + c.sums(rows.shape[1])) * size)
        for new, old, size in zip(updated, running, sizes, strict=False)
    ]
    return [*averages, near(y, x.dtype, error)]


def dropout_factors(seed: int, shape: Any, probability: float) -> Tensor:
    """Dropout's mask after seeding with stream 0, as docs/internals/random.md defines it."""
    count, low = math.prod(shape), 0xFFFFFFFF
    words = np.zeros((4, (count + 3) // 4), np.uint64)
    words[0] = np.arange(words.shape[1])
    for turn in range(10):
        key = (seed + turn * 0x9E3779B9) & low, ((seed >> 32) + turn * 0xBB67AE85) & low
        a, b = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = np.stack([b >> 32 ^ words[1] ^ key[0], b, a >> 32 ^ words[3] ^ key[1], a]) & low
    is_kept = torch.from_numpy(words.T.ravel()[:count] >= probability * 2.0**32).reshape(shape)
    return is_kept.double() / (1 - probability if probability < 1 else 1)


@case
def attention_dropout(c: Case) -> Any:
    dtype, groups, sharers = c.dtype(FLOATS), c.size(2, 1), c.pick(1, 1, 3)
    queries, keys, features = c.size(c.pick(4, 90), 1), c.size(c.pick(30, 200), 1), c.size(40, 1)
    scores = [c.size(2, 1), groups * sharers, queries, keys]
    query = c.tensor(dtype, [*scores[:3], features], "finite")
    key = c.tensor(dtype, [scores[0], groups, keys, features], "finite")
    value = c.tensor(dtype, [scores[0], groups, keys, c.size(40)], "finite")
    mask = c.tensor(dtype, c.part_of(scores), "finite") if c.chance(0.4) else None
    probability, is_causal = c.unless_spoiled(c.pick(0.1, 0.5, 1), -0.1, 1.5), c.chance(0.5)
    options = {"dropout": probability, "flags": c.flags(TL_ATTENTION_CAUSAL=is_causal)}
    c.call("tl_attention", query, key, value, mask, options, like(query))
    c.refuse(not 0 <= probability <= 1, "dropout is not a probability")
    k, v = (wide(x).repeat_interleave(sharers, 1) for x in (key, value))
    q = wide(query) * features**-0.5
    products = q @ k.mT + (0 if mask is None else wide(mask))
    is_hidden = torch.ones(scores, dtype=BOOL).triu(1) & is_causal
    visible = products.masked_fill(is_hidden, -math.inf)
    weights = visible.softmax(-1) * dropout_factors(c.seed, scores, probability)
    score_error = c.sums(features) * (q.abs() @ k.abs().mT) + products.abs()
    error = score_error.amax(-1, keepdim=True) + 3 + c.sums(keys)
    y = as_in_flash_attention(weights @ v, visible)
    return near(y, dtype, error * (weights @ v.abs()))
