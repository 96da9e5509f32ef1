"""Turns what `cargo public-api` lists into Rust that compiles only while each item is there.

This runs only at a release. The macro `probe!` is in rust/lib.rs.
"""

import re
from collections.abc import Iterator

PRELUDE = re.compile(
    "AsRef|Box|Clone|Copy|Default|Eq|Fn|From|Into|Iterator|Option|PartialEq|Send|Sized|String"
    "|Sync|Unpin|Vec"
)
# Stable Rust cannot name these traits, or no program can depend on them.
UNPROMISED = re.compile(r"!|::(Drop|Freeze|StructuralPartialEq|UnsafeUnpin) for")
OPTIONAL_CRATES = ("half", "ndarray")
# Anything but a function, constant or type, or one whose path has only modules before its name.
OUTSIDE_IMPL = re.compile(
    r"(?!pub (const|unsafe|fn|type) )|pub (\w+ )+tenlane::([a-z_]+::)*\w+(?!\w|(<[^(=]*>)?::)"
)


def public_path(path: re.Match[str]) -> str:
    """The tool names a foreign item by where it is defined, which may be a private module."""
    crate, *modules, name = path[0].split("::")
    if crate in ("core", "alloc", "std"):
        return name if PRELUDE.fullmatch(name) else f"std::{modules[0]}::{name}"
    return f"{'sys' if crate == 'tenlane_sys' else crate}::{name}"


def shortened(line: str) -> str:
    foreign = "|".join(["core", "alloc", "std", "tenlane_sys", *OPTIONAL_CRATES])
    line = re.sub(rf"\b(?:{foreign})(?:::[a-z_0-9]+)*::\w+", public_path, line)
    return re.sub(r"^(#\[\S+\] )*(pub )?|\btenlane::", "", line)


def top_level(text: str) -> Iterator[re.Match[str]]:
    """The characters of `text` that leave no bracket open."""
    depth = 0
    for piece in re.finditer(r"->|.", text):
        depth += (piece[0] in "<([") - (piece[0] in ">)]")
        if depth == 0:
            yield piece


def bracketed(text: str, opening: str) -> tuple[str, str]:
    """What is inside the brackets that `text` starts with, if any, and what follows them."""
    if not text.startswith(opening):
        return "", text
    closing = next(top_level(text))
    return text[1 : closing.start()], text[closing.end() :]


def names_in(declarations: str) -> list[str]:
    """The names of generic parameters, or of a function's."""
    commas = [piece.end() for piece in top_level(declarations) if piece[0] == ","]
    starts = [0, *commas] if declarations else []
    return [re.split("[:,]", declarations[start:])[0].split()[-1].lstrip("&") for start in starts]


def forwarder(qualifiers: str, path: str, rest: str) -> tuple[str, str]:
    """The signature of a function under another name, and a body that calls the function."""
    generics, after = bracketed(rest, "<")
    types = ", ".join(name for name in names_in(generics) if not name.startswith("'"))
    arguments = ", ".join(names_in(bracketed(after, "(")[0]))
    call = f"{path}{f'::<{types}>' if types else ''}({arguments})"
    return f"{qualifiers}fn f{rest}", f"{{ {call} }}"


class Impl:
    """The head of an impl block."""

    def __init__(self, line: str) -> None:
        head, _, self.bounds = line.removeprefix("impl").partition(" where ")
        self.generics, head = bracketed(head, "<")
        self.trait, _, self.owner = head.strip().rpartition(" for ")

    def probe(self, needs: str, method: str = "") -> str:
        text = self.owner + (f": [{needs}]" if needs else "") + method
        if self.generics:
            implied = [f"{name}: {life}" for life, name in re.findall(r"&('\w+) (\w+)", needs)]
            bounds = ", ".join(filter(None, [*implied, self.bounds]))
            arguments = ", ".join(names_in(self.generics))
            text += f", generic [{self.generics}] as [{arguments}] where [{bounds}]"
        return f"probe! {{ {text} }}"

    def member_probe(self, line: str) -> str | None:
        """A trait fixes its methods' signatures, so its impls add only their associated types."""
        if line.startswith("type ") and self.trait:
            binding = re.findall(r"::(\w+ = .*)", line)[0]
            is_generic = self.trait.endswith(">")
            opening = f"{self.trait[:-1]}, " if is_generic else f"{self.trait}<"
            return self.probe(f"{opening}{binding}>")
        if self.trait or line.startswith("type "):
            return None
        if constant := re.fullmatch(r"const [^ ]*::(\w+): (.*)", line):
            return self.probe("", f" => [fn f() -> {constant[2]}] {{ Self::{constant[1]} }}")
        qualifiers, name, rest = re.findall(r"(.*?)fn .*?::([a-z_0-9]+)([<(].*)", line)[0]
        signature, body = forwarder(qualifiers.replace("const ", ""), f"Self::{name}", rest)
        needs = "Sized" if re.search(r"\bSelf\b|\((mut )?self\b", rest) else ""
        return self.probe(needs, f" => [{signature}] {body}")


def item_probe(line: str, generics: str) -> str:
    """For an item outside any impl. `generics` are those of the struct that a field is in."""
    if function := re.fullmatch(r"((?:const |unsafe )*)fn ([\w:]+)(.*)", line):
        definition = " ".join(forwarder(function[1], f"tenlane::{function[2]}", function[3]))
        return f"const _: () = {{ {definition} }};"
    if constant := re.fullmatch(r"const ([\w:]+): (.*)", line):
        return f"const _: {constant[2]} = tenlane::{constant[1]};"
    if item := re.match(r"(?:mod|use|macro|struct|enum|trait|type) (\w+(?:::\w+)*)", line):
        return f"use tenlane::{item[1]} as _;"
    if field := re.fullmatch(r"([\w:]+)::(\w+): (.*)", line):
        signature = f"fn f{generics}(x: &{field[1]}{generics}) -> *const {field[3]}"
        return f"const _: () = {{ {signature} {{ &raw const x.{field[2]} }} }};"
    if variant := re.fullmatch(r"(([\w:]+)::\w+)(\(.*\))?(?: = (\d+))?", line):
        path, owner, fields, code = variant.groups()
        typed = f"const _: {f'fn{fields} -> ' if fields else ''}{owner} = {path};"
        return typed + (f" const _: () = assert!({path} as i64 == {code});" if code else "")
    raise SystemExit(f"interface: rust_probes.py has no probe for `{line}`")


def probes(listing: list[str]) -> Iterator[str]:
    """The tool lists the members of an impl or a trait after its head."""
    block, generics = None, ""
    for listed in listing:
        line = shortened(listed)
        probe: str | None
        if line == "mod tenlane":
            continue
        if line.startswith("impl"):
            block = Impl(line)
            is_promised = block.trait and not UNPROMISED.search(listed)
            probe = block.probe(block.trait) if is_promised else None
        elif block and not OUTSIDE_IMPL.match(listed):
            probe = block.member_probe(line)
        else:
            if struct := re.match(r"struct [\w:]+(<.*?>)?", line):
                generics = re.sub(r" = \w+", "", struct[1] or "")
            trait = re.match(r"trait (\w+(?:::\w+)*)", line)
            block = Impl(f"impl<T: {trait[1]}> T") if trait else None
            probe = item_probe(line, generics)
        if probe:
            needed = [crate for crate in OPTIONAL_CRATES if f"{crate}::" in probe]
            yield "".join(f'#[cfg(feature = "{crate}")] ' for crate in needed) + probe
