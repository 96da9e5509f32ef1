"""Einsum, on random equations."""

import math
from typing import Any

import torch
from case import Case, Result, Text, case
from expect import FLOATS, NUMBERS, magnitude, near, wide


@case
def einsum(c: Case) -> Any:
    letters = c.random.sample("abijzAZ", c.between(1, 6))
    sizes = {letter: c.size(round(3000 ** (1 / len(letters))) + 3) for letter in letters}
    batch = [c.size(3) for _ in range(c.pick(0, 0, 1, 2))]
    dtype = c.dtype(NUMBERS)
    terms, operands = [], []
    for _ in range(c.pick(1, 2, 2, 2, 3, 4, 5)):
        term = c.random.sample(letters, c.between(0, min(len(letters), 4)))
        if term and c.chance(0.2):
            term.insert(c.between(0, len(term)), c.pick(*term))
        own = {letter: 1 if c.chance(0.1) else sizes[letter] for letter in term}
        parts = [[own[letter]] for letter in term]
        if batch and c.chance(0.7):
            at = c.between(0, len(term))
            term.insert(at, "...")
            parts.insert(at, c.part_of(batch))
        terms.append(c.pick("", " ").join(term))
        operands.append(c.loose(dtype, [size for part in parts for size in part]))
    equation = ",".join(terms)
    if c.chance(0.7):
        used = [letter for letter in letters if letter in equation]
        result = c.random.sample(used, c.between(0, len(used)))
        result.insert(c.between(0, len(result)), c.pick("...", "...", ""))
        equation += "->" + "".join(result)
    equation = c.unless_spoiled(equation, equation + "q,", "." + equation, equation + "->1")
    c.call("tl_einsum", Text(equation), operands, Result("row-major"))
    if dtype not in FLOATS:
        return torch.einsum(equation, [x.long() for x in operands]).to(dtype)
    y, size = (torch.einsum(equation, [*map(f, operands)]) for f in (wide, magnitude))
    count = math.prod([*sizes.values(), *batch]) // max(y.numel(), 1)
    return near(y, dtype, (len(operands) + c.sums(count)) * size)
