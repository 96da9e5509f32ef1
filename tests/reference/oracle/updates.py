"""Optimiser steps and gradient clipping."""

import math
from typing import Any

import torch
from case import Case, Data, Updated, case, cases
from expect import BF16, F16, F32, F64, FLOATS, Expected, magnitude, near, wide, working
from torch import Tensor


def stepped(
    kind: Any, x: Tensor, gradient: Tensor, state: dict[str, Tensor], **settings: Any
) -> Tensor:
    """Takes one step from `state`, which it updates."""
    y = wide(x).clone(memory_format=torch.contiguous_format)
    y.grad = wide(gradient).clone(memory_format=torch.contiguous_format)
    optimiser = kind([y], foreach=False, **settings)
    optimiser.state[y] = state
    optimiser.step()
    return y


def learning_rate(c: Case) -> float:
    return c.unless_spoiled(c.pick(0.1, 1e-3, 0), -0.1)


def state_of(c: Case, x: Tensor) -> Tensor:
    state = c.operand(x.dtype, x.shape, mixes=True)
    if id(state) not in c.substitutes and c.chance(0.5):
        state = state.to(working(x.dtype))
    c.refuse(state.shape != x.shape, "the shapes differ")
    return state


@case
def sgd(c: Case) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape())
    gradient = x if c.chance(0.05) else c.operand(x.dtype, x.shape, "special")
    rate, momentum, decay = learning_rate(c), c.pick(0, 0.9, 0.5), c.pick(0, 0.1)
    is_nesterov = c.unless_spoiled(momentum > 0 and c.chance(0.5), True)
    velocity = state_of(c, x) if momentum else None
    if velocity is not None and not c.refusal and c.chance(0.3):
        velocity = torch.zeros_like(velocity)
    dampening = 0 if is_nesterov else c.pick(0, 0.25)
    c.refuse(dampening and not momentum, "there is no velocity to dampen")
    options = {
        "momentum": momentum,
        "dampening": dampening,
        "weight_decay": decay,
        "flags": c.flags(TL_SGD_NESTEROV=is_nesterov),
    }
    c.call(
        "tl_sgd_step",
        Updated(x),
        gradient,
        None if velocity is None else Updated(velocity),
        rate,
        options,
    )
    state = {}
    if velocity is not None and (velocity.any() or velocity.signbit().any()):  # or the first step
        state["momentum_buffer"] = wide(velocity).clone()
    settings = {"lr": rate, "momentum": momentum, "weight_decay": decay, "nesterov": is_nesterov}
    y = stepped(torch.optim.SGD, x, gradient, state, dampening=dampening, **settings)
    size = (
        magnitude(gradient)
        + (decay and decay * magnitude(x))
        + (0 if velocity is None else magnitude(velocity))
    )
    outputs = [near(y, x.dtype, magnitude(x) + 5 * rate * size)]
    if velocity is not None:
        outputs.append(near(state["momentum_buffer"], velocity.dtype, 2 * size))
    return outputs


def dithered(truth: Tensor, before: Tensor, error: Tensor, beta: float, step: int) -> Expected:
    """After a small change, a half-precision moment rounds up if its fraction is above the step's
    threshold."""
    dtype = before.dtype
    if dtype not in (F16, BF16) or beta == 0:
        return near(truth, dtype, error)
    limits, threshold = torch.finfo(dtype), (0.5 + step * (5**0.5 - 1) / 2) % 1

    def rounded(x: Tensor) -> Tensor:
        spacing = x.abs().clamp(min=limits.tiny).log2().floor().exp2() * limits.eps
        is_small = (x - before).abs() < 4 * spacing
        return torch.where(is_small, (x / spacing - threshold).ceil() * spacing, x).to(dtype)

    room = (error * torch.finfo(F32).eps).nan_to_num(0, 0, 0)
    ends = torch.stack([rounded(truth - room), rounded(truth + room)])
    return Expected(rounded(truth), (ends.amin(0), ends.amax(0)))


@cases({"adam": torch.optim.Adam, "adamw": torch.optim.AdamW})
def adam(c: Case, kind: Any) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape(), "finite")
    gradient, first = c.operand(x.dtype, x.shape, "special"), state_of(c, x)
    second, step = (
        wide(c.tensor(x.dtype, x.shape, "finite")).square().to(first.dtype),
        c.pick(0, 1, 7, 5000),
    )
    if step == 0 and not c.refusal:
        first, second = torch.zeros_like(first), torch.zeros_like(first)
    rate, decay, options = learning_rate(c), c.pick(0, 0.1), dict[str, Any]()
    if c.chance(0.6):
        options = {
            "beta1": c.unless_spoiled(c.pick(0.8, 0.0), 1.0),
            "beta2": c.pick(0.95, 0.0),
            "eps": c.pick(1e-3, 1e-12),
        }
    flags = c.flags(TL_ADAM_DECOUPLED=c.name == "adamw", TL_ADAM_NO_DEFAULTS=0 in options.values())
    counter = torch.tensor(c.pick(step, [step]))
    tensors = (Updated(x), gradient, Updated(first), Updated(second), Updated(counter))
    c.call("tl_adam_step", *tensors, rate, options | {"weight_decay": decay, "flags": flags})

    beta1, beta2, eps = (options or {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}).values()
    m, v = wide(first).clone(), wide(second).clone()
    state = {"step": torch.tensor(float(step)), "exp_avg": m, "exp_avg_sq": v}
    y = stepped(
        kind, x, gradient, state, lr=rate, betas=(beta1, beta2), eps=eps, weight_decay=decay
    )
    # With a low beta1, PyTorch's interpolation makes NaN of an infinite gradient.
    m = torch.where(gradient.isinf(), wide(gradient), m)
    size = magnitude(gradient) + (c.name == "adam") * decay * magnitude(x)
    m_error = 2 * (magnitude(first) + size)
    v_error = 2 * v + 3 * (1 - beta2) * size**2
    denominator = (v / (1 - beta2 ** (step + 1))).sqrt() + eps
    move_error = (m_error + m.abs() * (3 + (v_error / v / 2).nan_to_num(0))) / denominator
    y_error = 1.5 * magnitude(x) + rate / (1 - beta1 ** (step + 1)) * move_error
    moments = (dithered(m, first, m_error, beta1, step), dithered(v, second, v_error, beta2, step))
    return [near(y, x.dtype, y_error), *moments, counter + 1]


@case
def clip_gradient_norm(c: Case) -> Any:
    gradients = [c.tensor(c.dtype(FLOATS), c.shape()) for _ in range(c.pick(0, 1, 2, 3, 5))]
    most, wants_norm = c.pick(0.5, 10, 1e4, 0, math.inf), c.chance(0.7)
    norm = Data(Updated(torch.zeros((), dtype=F64))) if wants_norm else None
    c.call("tl_clip_gradient_norm", [*map(Updated, gradients)], most, norm)
    parameters = [torch.zeros(x.shape, dtype=F64) for x in gradients]
    for parameter, x in zip(parameters, gradients, strict=True):
        parameter.grad = wide(x).clone(memory_format=torch.contiguous_format)
    total = torch.nn.utils.clip_grad_norm_(parameters, most, foreach=False).double()
    coarsest = F64 if all(x.dtype == F64 for x in gradients) else F32
    error = c.sums(sum(x.numel() for x in gradients)) / 2 + 1
    pairs = zip(parameters, gradients, strict=True)
    outputs = [near(p.grad, x.dtype, error * p.grad.abs(), coarsest) for p, x in pairs]
    return outputs + [near(total, F64, error * total, coarsest)] * wants_norm
