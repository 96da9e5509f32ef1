"""What a file of cases needs. Each `cases_*.py` beside this one registers families:

@family("Softmax")
def softmax(d: Draw) -> Case:
    x = d.tensor(d.shape(1, 4), d.dtype("Softmax"))
    return node(d, "Softmax", [x], axis=d.maybe(d.axis(x.ndim)))
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

Array = Any
FIRST_OPSET, LAST_OPSET = 7, 27

F32, F64, F16, BF16 = (np.dtype(t) for t in ("f4", "f8", "f2", ml_dtypes.bfloat16))
I8, I16, I32, I64, U8, BOOL = (np.dtype(t) for t in ("i1", "i2", "i4", "i8", "u1", "?"))
FLOATS = [F32, F64, F16, BF16]
INTEGERS = [I8, I16, I32, I64, U8]
# In the order of Tenlane's codes.
DTYPES = [*FLOATS, *INTEGERS, BOOL]


class Draw(random.Random):
    """The random choices of one case. `opset` is the first of them."""

    def __init__(self, seed: str, since: int, until: int) -> None:
        super().__init__(seed)
        self.opset = self.randint(since, until)
        self.numpy = np.random.default_rng(self.getrandbits(64))

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def maybe(self, value: Any, probability: float = 0.7) -> Any:
        """`value`, or None to leave out an attribute or an input."""
        return value if self.chance(probability) else None

    def shape(self, least: int = 0, most: int = 4, size: int = 5, empty: float = 0) -> list[int]:
        """Of rank `least` to `most`. Each axis is empty with the probability `empty`."""
        rank = self.randint(least, most)
        return [0 if self.chance(empty) else self.randint(1, size) for _ in range(rank)]

    def axis(self, rank: int) -> int:
        """It may be negative from opset 11."""
        return self.randrange(-rank if self.opset >= 11 else 0, rank)

    def has(self, operator: str, attribute: str) -> bool:
        """Whether the operator has the attribute in this opset."""
        return attribute in onnx.defs.get_schema(operator, self.opset).attributes

    def dtype(self, operator: str, constraint: str = "T", among: Sequence[Any] = DTYPES) -> Any:
        """A dtype that the operator takes in this opset, and f32 more often than another."""
        constraints = onnx.defs.get_schema(operator, self.opset).type_constraints
        names = next(c.allowed_type_strs for c in constraints if c.type_param_str == constraint)
        spelled = {
            t: onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(t)) for t in among
        }
        allowed = [t for t in among if f"tensor({spelled[t].lower()})" in names]
        return F32 if F32 in allowed and self.chance(0.4) else self.choice(allowed)

    def tensor(
        self,
        shape: Sequence[int],
        dtype: Any = F32,
        low: float | None = None,
        high: float | None = None,
    ) -> Array:
        """Uniform from `low` to `high` inclusive: by default -2 to 2, or for integers -9 to 9."""
        dtype = np.dtype(dtype)
        if dtype == BOOL:
            return np.asarray(self.numpy.random(shape) < 0.5)
        reach = 2 if dtype in FLOATS else 9
        low = low if low is not None else 0 if dtype == U8 else -reach
        high = high if high is not None else reach
        if dtype in FLOATS:
            return np.asarray(self.numpy.uniform(low, high, shape)).astype(dtype)
        return np.asarray(self.numpy.integers(int(low), int(high) + 1, shape)).astype(dtype)


@dataclass
class Case:
    """A graph and its inputs. Each of `values` becomes an input or, at random, an initialiser."""

    nodes: list[onnx.NodeProto]
    values: dict[str, Array]
    outputs: list[str]
    # Those of `values` that are always initialisers.
    constants: set[str] = field(default_factory=set)
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    # Floats may differ by atol + rtol * |expected|. None is the default for their dtype. Integers
    # may differ only by an `atol` that is given.
    rtol: float | None = None
    atol: float | None = None
    # The peer that is asked first. The other answers where it cannot. Say why in a comment.
    trust: Literal["onnxruntime", "reference"] = "onnxruntime"
    # The outputs, where neither peer can give them.
    expected: list[Array] | None = None

    def within(self, rtol: float, atol: float) -> "Case":
        self.rtol, self.atol = rtol, atol
        return self

    def by_reference(self) -> "Case":
        self.trust = "reference"
        return self

    def giving(self, *expected: Array) -> "Case":
        self.expected = [np.asarray(x) for x in expected]
        return self


@dataclass
class Constant:
    value: Array


def constant(value: Array) -> Constant:
    """An operand of `node` that must be an initialiser."""
    return Constant(value)


def node(
    d: Draw, operator: str, operands: Sequence[Any], outputs: int = 1, **attributes: Any
) -> Case:
    """One node, such as "Add" or "com.microsoft.Gelu". None omits an operand or an attribute."""
    del d
    case = Case([], {}, [f"y{index}" for index in range(outputs)])
    names = [f"x{index}" if x is not None else "" for index, x in enumerate(operands)]
    for name, x in zip(names, operands, strict=True):
        if isinstance(x, Constant):
            case.constants.add(name)
        if x is not None:
            case.values[name] = np.asarray(x.value if isinstance(x, Constant) else x)
    while names and not names[-1]:
        names.pop()
    domain, _, operator = operator.rpartition(".")
    made = helper.make_node(operator, names, case.outputs, domain=domain or None)
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):
            made.attribute.append(helper.make_attribute(key, numpy_helper.from_array(value)))
        elif value is not None:
            is_empty = isinstance(value, list | tuple) and not value
            kind = onnx.AttributeProto.INTS if is_empty else None
            made.attribute.append(helper.make_attribute(key, value, attr_type=kind))
    case.nodes.append(made)
    return case


@dataclass
class Family:
    name: str
    make: Callable[[Draw], Case]
    since: int
    until: int


FAMILIES: list[Family] = []


def family(
    name: str, since: int = FIRST_OPSET, until: int = LAST_OPSET
) -> Callable[[Callable[[Draw], Case]], Callable[[Draw], Case]]:
    """Registers a maker of cases. If `name` is an operator, opsets that lack it are left out."""

    def register(make: Callable[[Draw], Case]) -> Callable[[Draw], Case]:
        opsets = [v for v in range(since, until + 1) if onnx.defs.has(name, v)] or [since, until]
        FAMILIES.append(Family(name, make, opsets[0], opsets[-1]))
        return make

    return register
