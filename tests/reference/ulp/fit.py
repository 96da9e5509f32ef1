#!/usr/bin/env python3
"""Fits the constants of the vector math functions, and prints them as a C header.

Usage: tests/reference/ulp/fit.py | clang-format > src/kernels/simd/coefficients.h
"""

import math
import struct
from collections.abc import Callable
from decimal import Decimal, getcontext

Function = Callable[[Decimal], Decimal]

# The normal tail at 39 is the difference of two numbers that agree in 330 digits.
getcontext().prec = 420
NODES = 160
ROUNDS = 40
ONE = Decimal(1)


def series(x: Decimal, first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """Sums a power series in which term n is term n - 1 times x times ratio(n)."""
    total, term, n = Decimal(0), first, 0
    while total + term != total:
        total += term
        n += 1
        term *= x * ratio(n)
    return total


PI = series(ONE / 2, Decimal(2), lambda n: Decimal(2 * n) / (2 * n + 1))
LN2 = Decimal(2).ln()


def exp_rest(r: Decimal) -> Decimal:
    """(exp(r) - 1 - r) / r^2"""
    return series(r, ONE / 2, lambda n: ONE / (n + 2))


def log_rest(z: Decimal, power: int) -> Decimal:
    """The terms of 2 atanh(s) from s^power on, over s^power, where z is s^2."""
    return series(z, Decimal(2) / power, lambda n: 1 - Decimal(2) / (power + 2 * n))


def wave_rest(z: Decimal, power: int) -> Decimal:
    """The terms of sin(r) or cos(r) from r^power on, over r^power, where z is r^2."""
    first = Decimal((-1) ** (power // 2)) / math.factorial(power)
    return series(-z, first, lambda n: ONE / ((power + 2 * n) * (power + 2 * n - 1)))


def erf_rest(z: Decimal) -> Decimal:
    """erf(x) / x - 1, where z is x^2."""
    first = 2 / PI.sqrt()
    return series(-z, first, lambda n: Decimal(2 * n - 1) / (n * (2 * n + 1))) - 1


def tail_ratio(a: Decimal) -> Decimal:
    """The normal distribution's mass above a, times exp(a^2 / 2)."""
    inner = series(a * a, a / (2 * PI).sqrt(), lambda n: ONE / (2 * n + 1))
    return (a * a / 2).exp() / 2 - inner


def dot(a: list[Decimal], b: list[Decimal]) -> Decimal:
    return sum((x * y for x, y in zip(a, b, strict=True)), Decimal(0))


def least_squares(rows: list[list[Decimal]], weights: list[Decimal]) -> list[Decimal]:
    """Solves the normal equations. Each row ends in its right-hand side."""
    columns = [list(column) for column in zip(*rows, strict=True)]
    weighted = [[w * x for w, x in zip(weights, c, strict=True)] for c in columns[:-1]]
    system = [[dot(left, right) for right in columns] for left in weighted]
    for i in range(len(system)):
        pivot = [x / system[i][i] for x in system[i]]
        system = [[x - row[i] * p for x, p in zip(row, pivot, strict=True)] for row in system]
        system[i] = pivot
    return [row[-1] for row in system]


def horner(coefficients: list[Decimal], x: Decimal) -> Decimal:
    return coefficients[0] + x * horner(coefficients[1:], x) if coefficients else Decimal(0)


def fit(
    target: Function, weight: Function, span: tuple[float, float], terms: int, below: int = 0
) -> tuple[list[Decimal], list[Decimal]]:
    """The P with `terms` terms and the Q of degree `below`, with Q(0) = 1, that make the largest
    weight * |P / Q - target| least. Lawson's iteration weighs each node by its last error."""
    low, high = span
    places = [(1 - math.cos(math.pi * (i + 0.5) / NODES)) / 2 for i in range(NODES)]
    nodes = [Decimal(low + (high - low) * place) for place in places]
    points = [(x, target(x), weight(x)) for x in nodes]
    rows = [
        [x**k for k in range(terms)] + [-y * x**k for k in range(1, below + 1)] + [y]
        for x, y, _ in points
    ]
    shares, p, q = [ONE] * NODES, [ONE], [ONE]
    for turn in range(ROUNDS):
        scales = [(w / horner(q, x)) ** 2 for x, _, w in points]
        solution = least_squares(rows, [a * b for a, b in zip(shares, scales, strict=True)])
        p, q = solution[:terms], [ONE, *solution[terms:]]
        if turn >= 4:  # Q settles first
            errors = [abs(w * (horner(p, x) / horner(q, x) - y)) for x, y, w in points]
            total = dot(shares, errors)
            shares = [a * b / total for a, b in zip(shares, errors, strict=True)]
    return p, q


def rounded(value: Decimal, bits: int) -> Decimal:
    unit = Decimal(2) ** (math.frexp(value)[1] - bits)
    return (value / unit).to_integral_value() * unit


def parts(value: Decimal, widths: list[int]) -> list[Decimal]:
    """Numbers with so many significant bits each, whose sum is nearest to `value`."""
    if not widths:
        return []
    first = rounded(value, widths[0])
    return [first, *parts(value - first, widths[1:])]


def declare(name: str, values: list[Decimal], wide: bool) -> None:
    def literal(value: Decimal) -> str:
        number = float(value) if wide else struct.unpack("f", struct.pack("f", value))[0]
        digits, exponent = number.hex().split("p")
        return f"{digits.rstrip('0').rstrip('.')}p{exponent}{'' if wide else 'f'}"

    print(f"static const real {name}[] = {{{', '.join(map(literal, values))}}};")


def declare_width(wide: bool) -> None:
    def choose(for_f32: int, for_f64: int) -> int:
        return for_f64 if wide else for_f32

    def polynomial(name: str, f: Function, w: Function, span: tuple[float, float], n: int) -> None:
        declare(name, fit(f, w, span, n)[0], wide)

    # A leading part is short enough for its product with the largest multiple to be exact.
    bits = choose(24, 53)
    declare("LN2_PARTS", parts(LN2, [choose(16, 42), bits]), wide)
    declare("HALF_PI_PARTS", parts(PI / 2, [choose(11, 33)] * choose(4, 3) + [bits]), wide)
    declare("TWO_THIRDS_PARTS", parts(Decimal(2) / 3, [bits, bits]), wide)

    # Each weight turns an error in the fitted part into a relative error of the whole.
    atanh, wave = (0, 0.0295), (0, 0.62)
    polynomial("EXP_REST", exp_rest, abs, (-0.347, 0.347), choose(5, 11))
    polynomial("LOG_REST", lambda z: log_rest(z, 3), abs, atanh, choose(3, 7))
    polynomial("FINE_LOG_REST", lambda z: log_rest(z, 5), lambda z: z * z, atanh, choose(3, 7))
    polynomial("SIN_REST", lambda z: wave_rest(z, 3), abs, wave, choose(3, 6))
    polynomial("COS_REST", lambda z: wave_rest(z, 2), abs, wave, choose(4, 7))
    polynomial("ERF_REST", erf_rest, lambda _: ONE, (0, 1), choose(7, 12))
    terms = choose(5, 10)
    above, below = fit(tail_ratio, lambda a: 1 / tail_ratio(a), (0, choose(15, 39)), terms, terms)
    declare("TAIL_NUMERATOR", above, wide)
    declare("TAIL_DENOMINATOR", below, wide)


HEADING = """\
/* The constants of the vector math functions, as tests/reference/ulp/fit.py prints them. A
 * polynomial lists its constant term first. X_PARTS is a constant split into terms that sum to it
 * (Cody-Waite), and X_REST is the polynomial that follows the leading terms of X's series. */\
"""


def main() -> None:
    print(HEADING)
    print("#ifndef TL_KERNELS_SIMD_COEFFICIENTS_H\n#define TL_KERNELS_SIMD_COEFFICIENTS_H\n")
    print('#include "kernels/simd/vector.h"\n\n#if TL_WIDTH == 64')
    declare_width(wide=True)
    print("#else")
    declare_width(wide=False)
    print("#endif\n\n#endif")


if __name__ == "__main__":
    main()
