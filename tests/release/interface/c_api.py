"""The C interface. The compiler judges each recorded line against the headers."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from record import HERE, ROOT, Additions, output_of

COMPILER = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-Iinclude", "-x", "c", "-"]
RECORD = HERE / "c.txt"
HEAD = "#include <tenlane.h>"
UNPROMISED = ("TL_VERSION_MINOR", "TL_VERSION_PATCH")
# Of the structs that have no `size`, callers allocate all but this one, so only it can grow.
LIBRARY_OWNED = "tl_segment_info"
STRUCT = re.compile(r"typedef struct \w+ \{(.*?)\} (\w+);")


def declared_name(declaration: str) -> str:
    pattern = r"(\w+)\)?\(" if "(" in declaration else r"(\w+)(?:\[\w+\])?;?$"
    return re.findall(pattern, declaration)[0]


def layouts(structs: list[tuple[str, str]]) -> list[str]:
    """A line for each struct's size and for each field's place, as a compiled program prints."""
    prints = []
    for body, name in structs:
        fields = [field.strip() for field in body.split(";")[:-1]]
        growth = "growing" if fields[0] == "size_t size" or name == LIBRARY_OWNED else "fixed"
        prints.append(f'printf("{growth} {name} of %zu bytes\\n", sizeof({name}));')
        for field in fields:
            offset = f"offsetof({name}, {declared_name(field)})"
            prints.append(f'printf("field {name} at %zu: {field}\\n", {offset});')
    source = f"{HEAD}\n#include <stdio.h>\nint main(void) {{ {' '.join(prints)} }}"
    with tempfile.TemporaryDirectory() as scratch:
        output_of(*COMPILER, "-o", f"{scratch}/layouts", source=source)
        return output_of(f"{scratch}/layouts").splitlines()


def current() -> list[str]:
    headers = sorted((ROOT / "include").rglob("*.h"))
    text = "\n".join(path.read_text() for path in headers)
    text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    constants = re.findall(r"^#define (TL_\w+) ?(.*)", text, re.MULTILINE)
    lines = [f"#define {name} {value}" for name, value in constants if name not in UNPROMISED]
    lines += [f"#include <{path.relative_to(ROOT / 'include')}>" for path in headers]
    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split())
    lines += [part.strip() + ";" for part in STRUCT.sub("", text).split(";")[:-1]]
    return lines + layouts(STRUCT.findall(text))


def key(line: str) -> str:
    kind, name, *_ = line.split()
    if kind == "field":
        return f"{name}.{declared_name(line)}"
    return name if kind in ("#define", "#include", "growing", "fixed") else declared_name(line)


def probe(line: str) -> str:
    """C that compiles only while the line holds. A second declaration must match the first."""
    name, words = key(line), line.split(maxsplit=4)
    match words[0]:
        case "#include":
            return line
        case "#define":
            value = line.removeprefix(f"#define {name} ")
            return f'_Static_assert({name} == ({value}), "the value has changed");'
        case "growing" | "fixed":
            relation = ">=" if words[0] == "growing" else "=="
            return f'_Static_assert(sizeof({name}) {relation} {words[3]}, "the size has changed");'
        case "field":
            struct, field = name.split(".")
            pointer = re.sub(rf"\b{field}\b(?=\[|$)", "(*)", words[4])
            return (
                f'_Static_assert(offsetof({struct}, {field}) == {words[3][:-1]}, "it has moved");'
                f"_Static_assert(_Generic(&(({struct} *)0)->{field}, {pointer}: 1, default: 0),"
                '"its type has changed");'
            )
        case "typedef":
            return f"enum {{ has_{name} = sizeof({name} *) }}; {line}"
    return f"enum {{ has_{name} = sizeof &{name} }}; {line}"


def unexported(lines: list[str], library: Path) -> list[str]:
    exports = output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    functions = [line for line in lines if line.endswith(");") and not line.startswith("typedef")]
    missing = [f"{line}\n    it is not exported" for line in functions if key(line) not in exports]
    if "[libtenlane.so.1]" not in output_of("readelf", "-d", library):
        missing.append("the soname is no longer libtenlane.so.1")
    return missing


def untried_sizes(lines: list[str]) -> list[str]:
    tried = re.findall(r"FIRST_RELEASED\((\w+), (\d+)\)", (HERE / "sizes.c").read_text())
    sizes = [line.split()[1:4:2] for line in lines if line.startswith("growing")]
    return [
        f"tests/release/interface/sizes.c lacks a call with FIRST_RELEASED({name}, {size})"
        for name, size in sizes
        if name != LIBRARY_OWNED and (name, size) not in tried
    ]


def refused(lines: list[str]) -> list[str]:
    """The lines whose probes do not compile, each with the compiler's first reason."""
    # With no padding and every old field in place, a new field can only be at the end.
    compiler = [*COMPILER, "-fsyntax-only", "-Wpadded", "-Werror"]
    source = "\n".join([HEAD, "#line 1", *map(probe, lines)])
    done = subprocess.run(compiler, cwd=ROOT, input=source, capture_output=True, text=True)
    if done.returncode == 0:
        return []
    errors = re.findall(r"^<stdin>:(\d+):\d+: ((?:fatal )?error.*)", done.stderr, re.MULTILINE)
    causes = {int(number): cause for number, cause in reversed(errors)}
    found = [f"{lines[number - 1]}\n    {cause}" for number, cause in sorted(causes.items())]
    return found or [done.stderr]


def broken(build: Path) -> list[str]:
    lines = RECORD.read_text().splitlines()
    return refused(lines) + unexported(lines, build / "libtenlane.so") + untried_sizes(lines)


def additions(_: Path) -> Additions:
    known = {key(line) for line in RECORD.read_text().splitlines()}
    return {RECORD: [line for line in current() if key(line) not in known]}
