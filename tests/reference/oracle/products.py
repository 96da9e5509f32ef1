"""Matrix products and the linear layer, and what the prepared layers share."""

from typing import Any

import torch.nn.functional as F
from case import Bundle, Call, Case, Result, Text, case
from elementwise import UNARY, own_error
from expect import BF16, F16, F32, F64, FLOATS, NUMBERS, Expected, magnitude, near, wide
from headers import CONSTANTS
from torch import Tensor

ACTIVATIONS = [name for name in CONSTANTS if name.startswith("TL_ACTIVATION_")]


def factors(c: Case, dtype: Any) -> tuple[Tensor, Tensor]:
    m, n, k = c.size(c.pick(4, 4, 160, 560)), c.size(c.pick(4, 160, 160)), c.size(c.pick(40, 700))
    batch = [c.size(3) for _ in range(c.pick(0, 0, 1, 1, 2, 3))]
    left = c.pick(*[[*c.part_of(batch), m, k]] * 5, [k])
    right = c.pick(*[[*c.part_of(batch), k, n]] * 5, [k])
    a = c.tensor(dtype, c.unless_spoiled(left, []))
    return a, c.operand(dtype, right, "special")


@case
def matmul(c: Case) -> Any:
    a, b = factors(c, c.dtype(NUMBERS))
    c.call("tl_matmul", a, b, Result())
    if a.dtype not in FLOATS:
        return (a.long() @ b.long()).to(a.dtype)
    y = wide(a) @ wide(b)
    return near(y, a.dtype, c.sums(a.shape[-1]) * (magnitude(a) @ magnitude(b)))


@case
def gemm(c: Case) -> Any:
    a, b = factors(c, c.dtype(FLOATS))
    alpha, beta = c.pick(1, 1, -0.3, 2.5), c.pick(0, 1, 1, -0.7)
    c.call("tl_gemm", alpha, a, b, 0, None, Result())
    product, size = wide(a) @ wide(b), abs(alpha) * (magnitude(a) @ magnitude(b))
    added = c.operand(a.dtype, c.part_of(product.shape), "special") if c.chance(0.9) else None
    c.call("tl_gemm", alpha, a, b, beta, added, Result())
    c.refuse(added is None and beta != 0, "c is NULL")
    rest = 0 if added is None else wide(added).expand(product.shape)
    rest = beta * rest if beta != 0 else 0
    return near(alpha * product + rest, a.dtype, (1 + c.sums(a.shape[-1])) * (size + abs(rest)))


def activation_options(c: Case) -> dict[str, Any]:
    options: dict[str, Any] = {"activation": c.pick(*ACTIVATIONS)} if c.chance(0.6) else {}
    if "LEAKY" in options.get("activation", "") and c.chance(0.7):
        options["negative_slope"] = c.pick(0.2, -0.5, 0.0)
    return options


def has_zero_slope(options: dict[str, Any]) -> bool:
    return bool(options.get("negative_slope") == 0)


def activated(options: dict[str, Any], x: Tensor, dtype: Any, error: Tensor) -> Expected:
    name = options.get("activation", "none").removeprefix("TL_ACTIVATION_").lower()
    if name == "none":
        return near(x, dtype, error)
    if name == "leaky_relu":
        y = F.leaky_relu(x, options.get("negative_slope", 0.01))
        return near(y, dtype, error + y.abs())
    y = UNARY[name][0](x)
    # No activation is steeper than hard-swish.
    return near(y, dtype, 1.5 * error + own_error(name, x, y))


def prepared(c: Case, kind: str, layer: Call, *leading: str) -> Call:
    """The layer as it was made, or reopened from its packed form, which may be in a bundle."""
    packed = Call(f"tl_{kind}_packed", layer)
    packed = c.pick(packed, Call("tl_bundle_get", Bundle({"layer": packed}), Text("layer")))
    return Call(f"tl_{kind}_from_packed", *leading, packed) if c.chance(0.3) else layer


def residual_for(c: Case, dtype: Any, y: Tensor) -> tuple[Tensor | None, Any]:
    """A residual or none, and its term in the result."""
    if c.chance(0.6):
        return None, 0
    residual = c.operand(dtype, c.part_of(y.shape), "special")
    fits = residual.dim() <= y.dim() and all(
        size in (1, full) for size, full in zip(residual.shape[::-1], y.shape[::-1], strict=False)
    )
    c.refuse(not fits, "the residual does not broadcast to the result")
    c.take(residual)
    return residual, wide(residual) if fits else 0


@case
def linear(c: Case) -> Any:
    inputs, outputs = c.size(c.pick(40, 700)), c.size(150)
    weight = c.tensor(c.stored_dtype(), [outputs, inputs], "finite", c.pick(1, 0.1))
    bias = c.loose(weight.dtype, [outputs]) if c.chance(0.7) else None
    dtype = c.dtype([F64] if weight.dtype == F64 else [F32, F16, BF16])
    rows = [c.size(c.pick(3, 12)) for _ in range(c.between(0, 2))] + [c.size(20)] * c.chance(0.7)
    x, options = c.loose(dtype, [*rows, inputs], "special"), activation_options(c)
    if has_zero_slope(options):
        options["flags"] = c.flags(TL_LINEAR_SLOPED=True)
    layer = prepared(c, "linear", Call("tl_linear_create", weight, bias, options or None))
    c.call("tl_linear_forward", layer, x, None, Result())
    c.refuse(bias is not None and bias.shape != (outputs,), "the bias is not [outputs]")
    y = F.linear(wide(x), wide(weight), wide(bias))
    size = F.linear(*(magnitude(part) for part in (x, weight, bias)))
    residual, term = residual_for(c, dtype, y)
    c.call("tl_linear_forward", layer, x, residual, Result())
    return activated(options, y + term, dtype, c.sums(inputs + 2) * (size + abs(term)))


@case
def linear_gated(c: Case) -> Any:
    inputs, outputs, stored = c.size(c.pick(40, 700)), c.size(150), c.stored_dtype()
    weights = [c.tensor(stored, [outputs, inputs], "finite", 0.1) for _ in range(2)]
    biases = [c.tensor(stored, [outputs], "finite") if c.chance(0.5) else None for _ in range(2)]
    dtype = F64 if stored == F64 else F32 if c.is_gradient else c.pick(F32, F16, BF16)
    x = c.tensor(dtype, [*(c.size(12) for _ in range(c.between(0, 2))), inputs], "finite")
    name = c.pick("silu", "gelu", "gelu_tanh", "relu", "sigmoid")
    options = {"activation": f"TL_ACTIVATION_{name.upper()}"}
    made = Call("tl_linear_create_gated", weights[0], biases[0], weights[1], biases[1], options)
    c.call("tl_linear_forward", prepared(c, "linear", made), x, None, Result())
    parts = [(x, weight, bias) for weight, bias in zip(weights, biases, strict=True)]
    gate, up = (F.linear(*map(wide, part)) for part in parts)
    gate_error, up_error = (c.sums(inputs + 1) * F.linear(*map(magnitude, part)) for part in parts)
    opened = UNARY[name][0](gate)
    opened_error = 1.5 * gate_error + own_error(name, gate, opened)
    y = opened * up
    return near(y, dtype, opened_error * up.abs() + opened.abs() * up_error + y.abs())


@case
def linear_embedding(c: Case) -> Any:
    weight = c.tensor(c.dtype(FLOATS), [c.size(c.pick(16, 150)), c.size(70)])
    indices = c.indices([c.size(9) for _ in range(c.between(0, 3))], len(weight))
    layer = prepared(c, "linear", Call("tl_linear_create", weight, None, None))
    dtype = c.dtype(FLOATS)
    c.call("tl_linear_embedding", layer, indices, dtype, Result())
    return F.embedding(indices.long(), weight).to(dtype)
