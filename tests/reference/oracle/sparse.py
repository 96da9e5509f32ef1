"""Sparse gradients: the lookup, coalescing, and the optimiser steps."""

from typing import Any

import torch
import torch.nn.functional as F
from case import Case, Result, Updated, case
from expect import FLOATS, equal, magnitude, near, wide, working
from torch import Tensor
from updates import learning_rate


@case
def sparse_embedding(c: Case) -> Any:
    table = c.tensor(c.dtype(), [c.size(300, least=1), c.size(70)])
    indices = c.indices([c.size(9) for _ in range(c.between(0, 3))], len(table))
    padding = c.unless_spoiled(c.pick(-1, c.between(0, len(table) - 1)), len(table))
    c.call("tl_sparse_embedding", table, indices, padding, Result())
    c.refuse(padding == len(table), "there is no such row")
    return F.embedding(indices.long(), table, padding if 0 <= padding < len(table) else None)


def as_sparse(indices: Tensor, rows: Tensor, count: int) -> Tensor:
    return torch.sparse_coo_tensor(indices.long()[None], rows, [count, *rows.shape[1:]])


def summed(indices: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch's own coalescing promises no order, so the sums are those of `index_add`."""
    distinct, ranks = indices.long().unique(return_inverse=True)
    sums = torch.zeros([len(distinct), *rows.shape[1:]], dtype=working(rows.dtype))
    return distinct, sums.index_add(0, ranks, rows.to(sums.dtype)).to(rows.dtype)


@case
def coalesce(c: Case) -> Any:
    rows = c.tensor(c.dtype(FLOATS), c.shape(1))
    indices = c.integers([len(rows)], 0, c.pick(3, len(rows), 10**15))
    if len(rows) and c.spoils():
        c.substitute(indices, indices - indices.max() - 1, "an index is negative")
    c.call("tl_coalesce", indices, rows, Result(), Result())
    distinct, sums = summed(indices, rows)
    return [distinct, equal(sums)]


def table_and_gradient(c: Case) -> tuple[Tensor, Tensor, Tensor]:
    x = c.tensor(c.dtype(FLOATS), c.shape(1, 4, least=1), "finite")
    indices = c.indices([c.size(2 * len(x))], len(x))
    if not c.refusal and c.chance(0.3):
        indices = indices.unique()
    return x, indices, c.operand(x.dtype, [len(indices), *x.shape[1:]])


def stepped(
    kind: Any, x: Tensor, indices: Tensor, rows: Tensor, state: dict[str, Any], **settings: Any
) -> tuple[Tensor, Tensor]:
    """The table after one step from `state`, which it updates, and the size of the gradient."""
    if rows.shape != (len(indices), *x.shape[1:]):
        raise ValueError("the shapes differ")
    distinct, sums = summed(indices, rows)
    y = wide(x).clone(memory_format=torch.contiguous_format)
    y.grad = as_sparse(distinct, wide(sums), len(x))
    optimiser = kind([y], **settings)
    optimiser.state[y] = state
    optimiser.step()
    return y, y.grad.to_dense().abs()


@case
def sparse_sgd(c: Case) -> Any:
    (x, indices, rows), rate = table_and_gradient(c), learning_rate(c)
    c.call("tl_sparse_sgd_step", Updated(x), indices, rows, rate)
    y, size = stepped(torch.optim.SGD, x, indices, rows, {}, lr=rate, foreach=False)
    return near(y, x.dtype, (magnitude(x) + 2 * rate * size) * (size != 0))


@case
def sparse_adam(c: Case) -> Any:
    x, indices, rows = table_and_gradient(c)
    step, dtype = c.pick(0, 1, 7, 5000), working(x.dtype)
    first = c.tensor(dtype, x.shape, "finite") * (step > 0)
    second = wide(c.tensor(dtype, x.shape, "finite")).square().to(dtype) * (step > 0)
    rate = c.pick(0.1, 1e-3)
    options = c.pick({}, {"beta1": 0.8, "beta2": 0.95, "eps": c.pick(1e-2, 1e-12)})
    decay, counter = c.unless_spoiled(0, 0.1), torch.tensor(step)
    state = (Updated(first), Updated(second), Updated(counter))
    given = options | {"weight_decay": decay}
    c.call("tl_sparse_adam_step", Updated(x), indices, rows, *state, rate, given)
    c.refuse(decay, "a weight decay changes every row")

    beta1, beta2, eps = (options or {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}).values()
    m, v = (wide(t).clone(memory_format=torch.contiguous_format) for t in (first, second))
    after = {"step": step, "exp_avg": m, "exp_avg_sq": v}
    settings = {"lr": rate, "betas": (beta1, beta2), "eps": eps}
    y, size = stepped(torch.optim.SparseAdam, x, indices, rows, after, **settings)
    m_error, v_error = 2 * (magnitude(first) + size), 2 * v + 3 * (1 - beta2) * size**2
    move_error = (m_error + m.abs() * (4 + (v_error / v / 2).nan_to_num(0))) / (v.sqrt() + eps)
    scale = rate * (1 - beta2 ** (step + 1)) ** 0.5 / (1 - beta1 ** (step + 1))
    y_error = 1.5 * magnitude(x) + scale * move_error
    return [
        near(y, x.dtype, y_error),
        near(m, dtype, m_error),
        near(v, dtype, v_error),
        counter + 1,
    ]
