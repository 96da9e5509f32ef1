"""The RMSprop step."""

from typing import Any

import torch
from case import Case, Updated, case
from expect import FLOATS, magnitude, near, wide, working
from updates import learning_rate, stepped


@case
def rmsprop(c: Case) -> Any:
    x = c.tensor(c.dtype(FLOATS), c.shape(), "finite")
    gradient, dtype = c.operand(x.dtype, x.shape), working(x.dtype)
    c.refuse(gradient.shape != x.shape, "the shapes differ")
    is_centered, momentum, decay = c.chance(0.5), c.pick(0, 0.9), c.pick(0, 0.1)
    scale = c.pick(0, 1, 1)  # zero before the first step
    mean, velocity, spread = (scale * c.tensor(dtype, x.shape, "finite") for _ in range(3))
    square = (2 * wide(mean) ** 2 + wide(spread) ** 2).to(dtype)
    state = {"square_avg": square, "grad_avg": mean, "momentum_buffer": velocity}
    is_used = (True, is_centered, momentum > 0)
    rate, options = learning_rate(c), dict[str, Any]()
    if c.chance(0.6):
        options = {"alpha": c.pick(0.9, 0.5 if is_centered else 0.0), "eps": c.pick(1e-3, 1e-12)}
    flags = c.flags(TL_RMSPROP_CENTERED=is_centered, TL_RMSPROP_NO_DEFAULTS=0 in options.values())
    options |= {"momentum": momentum, "weight_decay": decay}
    given = [Updated(t) if used else None for t, used in zip(state.values(), is_used, strict=True)]
    c.call("tl_rmsprop_step", Updated(x), gradient, *given, rate, options | {"flags": flags})

    after = {name: wide(t).clone() for name, t in state.items()} | {"step": torch.tensor(1.0)}
    y = stepped(torch.optim.RMSprop, x, gradient, after, lr=rate, centered=is_centered, **options)
    size, fresh = magnitude(gradient) + decay * magnitude(x), 1 - options.get("alpha", 0.99)
    square_error = 2 * after["square_avg"] + 3 * fresh * size**2
    mean_error = 2 * (magnitude(mean) + fresh * size)
    centre = after["grad_avg"].abs() * is_centered
    variance = after["square_avg"] - centre**2
    variance_error = square_error + 2 * centre * mean_error
    quotient = size / (variance.sqrt() + options.get("eps", 1e-8))
    move_error = quotient * (4 + variance_error / variance / 2) + 2 * magnitude(velocity)
    errors = zip(state, is_used, (square_error, mean_error, move_error), strict=True)
    states = [near(after[name], dtype, error) for name, used, error in errors if used]
    return [near(y, x.dtype, magnitude(x) + rate * move_error), *states]
