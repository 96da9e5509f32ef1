"""Writes a case's call as C, and a few cases of each operation for tests/unit/ops/pytorch.c."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from case import CASES, Bundle, Call, Case, Data, Result, Text, Updated, walk
from expect import BF16, BOOL, DTYPE_CODES, F32, Expected
from headers import STRUCTS, Declaration
from safetensors.torch import save
from torch import Tensor

SEEDS, DTYPES_EACH = 600, 3


class Source:
    """A call as C statements, with its inputs and outputs numbered."""

    def __init__(self, c: Case) -> None:
        call, self.fixed = c.made, c.strides
        parts = [*walk(call)]
        self.inputs = {id(part): part for part in parts if isinstance(part, Tensor)}
        self.numbers = {key: number for number, key in enumerate(self.inputs)}
        self.outputs = [part for part in parts if isinstance(part, Result | Updated)]
        self.lines: list[str] = []
        self.endings: list[str] = []
        self.call(call)
        self.lines += self.endings

    def call(self, call: Call, *out: str) -> None:
        arguments = ["context", *(self.write(*argument) for argument in call.arguments), *out]
        self.lines.append(f"OK({call.function}({', '.join(arguments)}));")

    def write(self, parameter: Declaration, value: Any) -> str:
        match value:
            case None | []:
                return "NULL"
            case Tensor() as x:
                return f"{'plain' if id(x) in self.fixed else 'input'}({self.numbers[id(x)]})"
            case Updated(x):
                return f"updated({self.outputs.index(value)}, {self.write(parameter, x)})"
            case Data(Updated(x) as updated):
                tensor = f"updated({self.outputs.index(updated)}, plain({self.numbers[id(x)]}))"
                return f"tl_tensor_data_mut({tensor})"
            case Data(x):
                return f"tl_tensor_data(plain({self.numbers[id(x)]}))"
            case (Result() as first) | [Result() as first, *_]:
                return f"output({self.outputs.index(first)})"
            case Text(text):
                return f'"{text}"'
            case torch.dtype():
                return DTYPE_CODES[value]
            case bool():
                return str(value).lower()
            case int() if value == -(2**63):
                return "INT64_MIN"
            case float() if not math.isfinite(value):
                return str(value).upper().replace("INF", "INFINITY")
            case list() | tuple():
                items = "{" + ", ".join(self.write(parameter, item) for item in value) + "}"
                if parameter.base in STRUCTS:
                    return items
                const = "" if isinstance(value[0], Updated) else "const "
                return f"({const}{parameter.base}{' *' * (parameter.stars - 1)}[]){items}"
            case dict():
                fields = [f".{name} = {self.write(parameter, x)}" for name, x in value.items()]
                return f"OPTIONS({parameter.base}, {', '.join(fields)})"
            case Call():
                handle = f"made{len(self.endings)}"
                self.endings.append(f"{parameter.base}_destroy({handle});")
                self.lines.append(f"{parameter.base} *{handle};")
                self.call(value, f"&{handle}")
                return handle
            case Bundle(tensors):
                bundle = self.write(parameter, Call("tl_bundle_create"))
                for name, x in tensors.items():
                    self.call(Call("tl_bundle_add", bundle, Text(name), x))
                return bundle
        return str(value)


def features(call: Call) -> Iterator[str]:
    """The functions, constants and options that a call uses, named as in `headers.HOMES`."""
    for part in walk(call):
        if isinstance(part, str):
            yield from part.split(" | ")
        elif isinstance(part, Call):
            yield part.function
            for parameter, value in part.arguments:
                if isinstance(value, dict):
                    yield from (f"{parameter.base}.{name}" for name in value)


def slack(expected: Expected) -> Tensor:
    """How far each element may be from its value, in two bytes: rounded up, to bf16."""
    assert expected.bounds
    value = expected.value.double()
    low, high = (
        (bound.double() - value).abs().nan_to_num(0, math.inf) for bound in expected.bounds
    )
    room = torch.maximum(low, high)
    nearest = room.to(BF16)
    return torch.where(nearest < room, nearest.nextafter(nearest + math.inf), nearest)


def tensors_of(c: Case) -> dict[str, Tensor]:
    tensors = {f"{c}/input{n}": x for n, x in enumerate(Source(c).inputs.values())}
    for number, expected in enumerate(c.expected):
        tensors[f"{c}/output{number}"] = expected.value
        if expected.bounds:
            tensors[f"{c}/slack{number}"] = slack(expected)
    return tensors


def small_cases(name: str, most_elements: int) -> Iterator[tuple[Case, Any]]:
    """The cases that can be recorded, each with its main dtype."""
    for c in (Case(name, seed) for seed in range(SEEDS)):
        if c.refusal or any(expected.test for expected in c.expected):
            continue
        every = [*Source(c).inputs.values(), *(expected.value for expected in c.expected)]
        counts = [x.numel() for x in every] or [0]
        is_plain = all(c.strides.get(id(x), [*x.stride()]) == [*x.stride()] for x in every)
        if is_plain and min(counts) > 0 and max(counts) > 8 and sum(counts) <= most_elements:
            yield c, next((x.dtype for x in every if x.dtype != BOOL), BOOL)


def chosen(name: str) -> Iterator[Case]:
    """A few cases of different dtypes, f32 first, and each that uses a new constant or option."""
    candidates = [*islice(small_cases(name, 400), 20)] or [*islice(small_cases(name, 5000), 3)]
    candidates.sort(key=lambda pair: pair[1] != F32)
    seen: set[str] = set()
    dtypes: set[Any] = set()
    for c, dtype in candidates:
        if (len(dtypes) < DTYPES_EACH and dtype not in dtypes) or set(features(c.made)) - seen:
            seen.update(features(c.made))
            dtypes.add(dtype)
            yield c


def record(family: str, folder: Path) -> None:
    """Writes the family's calls to FAMILY.inc, and their tensors to FAMILY.safetensors."""
    tensors: dict[str, Tensor] = {}
    calls: list[str] = []
    for name in (name for name, (function, _) in CASES.items() if function.__module__ == family):
        picked = [*chosen(name)]
        assert picked or name.startswith("random_"), f"{name} has no small case"
        for c in picked:
            tensors.update(tensors_of(c))
            statements = " ".join(Source(c).lines)
            calls.append(f'CASE({len(calls)}, "{c}", {statements})\n')
    if not calls:
        return
    copies = {name: x.clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}
    # Only one key, because safetensors writes several in a random order.
    (folder / f"{family}.safetensors").write_bytes(save(copies, {"cases": str(len(calls))}))
    heading = f"/* Written by `make oracle-record`, with PyTorch {torch.__version__}. */\n"
    body = f"BEGIN_FAMILY({family})\n{''.join(calls)}END_FAMILY({family})\n"
    (folder / f"{family}.inc").write_text(heading + body)
    print(f"{family}: recorded {len(calls)} cases")


def write_index(families: list[str], folder: Path) -> None:
    """Removes the families that are gone, and writes families.inc, which includes the rest."""
    for path in [*folder.glob("*.inc"), *folder.glob("*.safetensors")]:
        if path.stem not in families:  # the old list among them
            path.unlink()
    includes = [f'#include "{path.name}"\n' for path in sorted(folder.glob("*.inc"))]
    heading = "/* Written by `make oracle-record`. */\n"
    (folder / "families.inc").write_text(heading + "".join(includes))
