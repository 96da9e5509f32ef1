"""The public headers, read into ctypes declarations."""

import ctypes
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCALARS: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint8_t": ctypes.c_uint8,
    "uint32_t": ctypes.c_uint32,
    "uint64_t": ctypes.c_uint64,
}


@dataclass
class Declaration:
    """A parameter, a field, or a function's name and result."""

    base: str
    stars: int
    name: str
    length: int

    @staticmethod
    def read(text: str) -> "Declaration":
        text = re.sub(r"\bconst\b", "", text)
        base, name, *length = re.findall(r"\w+", text)
        count = int(CONSTANTS.get(length[0]) or length[0]) if length else 0
        return Declaration(base, text.count("*"), name, count)

    def ctype(self) -> Any:
        if self.stars:
            return ctypes.c_char_p if (self.base, self.stars) == ("char", 1) else ctypes.c_void_p
        single = SCALARS.get(self.base) if self.base in SCALARS else STRUCTS[self.base]
        return single * self.length if single and self.length else single


CONSTANTS: dict[str, int] = {}
STRUCTS: dict[str, Any] = {}
FUNCTIONS: dict[str, tuple[Declaration, list[Declaration]]] = {}
# The header of each function, each constant, and each option such as `tl_conv_options.stride`.
HOMES: dict[str, str] = {}


def read_header(path: Path) -> None:
    text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
    for name, value in re.findall(r"^#define (TL_\w+) (\w+)$", text, re.MULTILINE):
        CONSTANTS[name] = int(value, 0)
        HOMES[name] = path.name
    for base, name in re.findall(r"typedef (\w+) (\w+);", text):
        SCALARS[name] = SCALARS[base]
    for name in re.findall(r"typedef [^;{]*?\(\*(\w+)\)", text):
        SCALARS[name] = ctypes.c_void_p
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, re.DOTALL):
        fields = [Declaration.read(field) for field in body.split(";")[:-1]]
        members = {"_fields_": [(field.name, field.ctype()) for field in fields]}
        STRUCTS[name] = type(name, (ctypes.Structure,), members)
        if name.endswith("_options"):
            HOMES.update({f"{name}.{field.name}": path.name for field in fields[1:]})
    for head, rest in re.findall(r"^(?!typedef)([\w *]+\btl_\w+)\((.*?)\);", text, re.M | re.S):
        function = Declaration.read(head)
        parameters = [Declaration.read(part) for part in rest.split(",") if part != "void"]
        FUNCTIONS[function.name] = (function, parameters)
        HOMES[function.name] = path.name


def include(path: Path) -> None:
    if path.name not in HOMES.values():
        for name in re.findall(r'#include "(.*)"', path.read_text()):
            include(path.parent / name)
        read_header(path)


ROOT = Path(__file__).parents[3]
for header in sorted((ROOT / "include/tenlane").glob("*.h")):
    include(header)

# The names of the backward rules, in the order of their enum.
RULES = re.findall(r"^ +(TL_RULE_\w+),", (ROOT / "src/tape/rules.h").read_text(), re.MULTILINE)


class Library:
    """libtenlane.so. Its attributes are the declared functions, and `used` names those taken."""

    def __init__(self, path: Path) -> None:
        self.shared = ctypes.CDLL(str(path.resolve()))
        self.used: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        result, parameters = FUNCTIONS[name]
        function = getattr(self.shared, name)
        function.restype = result.ctype()
        function.argtypes = [parameter.ctype() for parameter in parameters]
        self.used.add(name)
        setattr(self, name, function)
        return function
