"""The Rust interface. Each recorded line becomes a use of the item, and rustc judges those.

So how rustdoc prints a signature may change with the toolchain: only new names are taken from it.
"""

import json
import os
import re
import shlex
import tempfile
import tomllib
from pathlib import Path

import rustdoc
from record import HERE, ROOT, Findings, output_of, refused

FEATURES = list(tomllib.loads((ROOT / "ffi/tenlane/Cargo.toml").read_text())["features"])
NEEDS_A_FEATURE = re.compile(r"ArrayView|\bb?f16\b")


def split_outside_brackets(text: str) -> list[str]:
    parts, depth = [""], 0
    for piece in re.findall(r"->|.", text):
        depth += (piece in "<([") - (piece in ">)]")
        if piece == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part]


def bracketed(text: str, opening: str) -> tuple[str, str]:
    """What is inside the brackets that `text` starts with, if any, and what follows them."""
    if not text.startswith(opening):
        return "", text
    depth = 0
    for piece in re.finditer(r"->|.", text):
        depth += (piece[0] in "<([") - (piece[0] in ">)]")
        if depth == 0:
            return text[1 : piece.start()], text[piece.end() :]
    raise ValueError(f"unbalanced brackets: {text}")


def names_in(declarations: str) -> list[str]:
    """The names of generic parameters, or of a function's."""
    parts = split_outside_brackets(declarations)
    return [
        "self" if "self" in part.split(":")[0] else part.split(":")[0].split()[-1] for part in parts
    ]


def forwarder(function: str, owner: str) -> tuple[str, str]:
    """The same signature under the name `recorded`, and a body that calls the function."""
    qualifiers, name, rest = re.findall(r"(.*?)fn ([\w:]+)(.*)", function)[0]
    generics, after = bracketed(rest, "<")
    types = ", ".join(name for name in names_in(generics) if not name.startswith("'"))
    arguments = ", ".join(names_in(bracketed(after, "(")[0]))
    return f"{qualifiers}fn recorded{rest}", f"{{ {owner}{name}::<{types}>({arguments}) }}"


def parts_of_impl(line: str) -> tuple[str, str, str, str, str]:
    """Its generic parameters, trait, type, bounds and member."""
    head, _, member = line.removeprefix("impl").removesuffix(" }").partition(" { ")
    head, _, bounds = head.partition(" where ")
    generics, head = bracketed(head, "<")
    trait, _, owner = head.strip().rpartition(" for ")
    return generics, trait, owner, bounds, member


def impl_probe(line: str) -> str:
    """Implements a local trait, which either needs the recorded one or calls the method."""
    generics, needs, owner, bounds, member = parts_of_impl(line)
    declared = defined = ""
    if member.startswith("type "):
        binding = member.removeprefix("type ")
        needs = f"{needs[:-1]}, {binding}>" if needs.endswith(">") else f"{needs}<{binding}>"
    elif member:
        signature, body = forwarder(member, "Self::")
        declared, defined = f"{signature};", f"{signature} {body}"
        needs = "Sized" if re.search(r"\bSelf\b|\(self\b", member) else ""
    arguments = ", ".join(names_in(generics))
    implied = [f"{name}: {life}" for life, name in re.findall(r"&('\w+) (\w+)", needs)]
    bounds = ", ".join([*implied, bounds])
    return (
        f"trait Recorded<{generics}>: {needs} where {bounds} {{ {declared} }} "
        f"impl<{generics}> Recorded<{arguments}> for {owner} where {bounds} {{ {defined} }}"
    )


def probe(line: str) -> str:
    """Rust that compiles only while the line holds."""
    kind, _, rest = line.partition(" ")
    if kind.startswith("impl"):
        return impl_probe(line)
    match kind:
        case "fn" | "unsafe":
            return " ".join(forwarder(line, "tenlane::"))
        case "feature":
            return "" if rest in FEATURES else 'compile_error!("the feature is gone");'
        case "const":
            path, _, type_name = rest.partition(": ")
            return f"const _: {type_name} = tenlane::{path};"
        case "field":
            owner, generics, field, type_name = re.findall(r"([\w:]+)(.*?)\.(\w+): (.*)", rest)[0]
            signature = f"fn recorded{generics}(x: &{owner}{generics}) -> *const {type_name}"
            return f"{signature} {{ &raw const x.{field} }}"
        case "variant":
            owner, name, fields, code = re.findall(r"(.*)::(\w+)(\(.*\))?(?: = (\d+))?$", rest)[0]
            typed = f"const _: {f'fn{fields} -> ' if fields else ''}{owner} = {owner}::{name};"
            return typed + (
                f"const _: () = assert!({owner}::{name} as i64 == {code});" * bool(code)
            )
    return f"use tenlane::{rest} as _;"


def key(line: str) -> str:
    if not line.startswith("impl"):
        return re.sub(r"<.*?>(?=\.)", "", re.split(r": |\(| = |<(?!.*>\.)", line)[0])
    _, trait, owner, _, member = parts_of_impl(line)
    name = "".join(re.findall(r"(?:fn|type) (\w+)", member)[:1])
    return re.sub(r"'\w+|\w+::|\s", "", f"{trait}|{owner}|{name}")


def cargo(command: str, *options: str) -> str:
    """Nothing is linked, so the C library is not compiled."""
    host = output_of("rustc", "--print", "host-tuple").strip()
    return output_of(
        *shlex.split(os.environ.get("CARGO", "cargo")),
        *(command, "--quiet", "--locked", "--manifest-path", "ffi/Cargo.toml", "-p", "tenlane"),
        *("--config", f"target.{host}.tenlane.rustc-link-lib=[]"),
        *("--message-format=json-render-diagnostics", *options),
    )


def artifacts(messages: str) -> dict[str, Path]:
    built = [json.loads(line) for line in messages.splitlines()]
    return {
        message["target"]["name"]: Path(message["filenames"][0])
        for message in built
        if message["reason"] == "compiler-artifact"
    }


def refused_by_rustc(head: str, lines: list[str], *options: str) -> list[str]:
    crates = artifacts(cargo("check", *options))
    with tempfile.TemporaryDirectory() as scratch:
        compiler = ["rustc", "-", "--edition=2024", "--crate-type=lib", "--emit=metadata"]
        compiler += ["--cap-lints=allow", "--error-format=short", f"--out-dir={scratch}"]
        compiler += [f"-Ldependency={crates['tenlane'].parent}"]
        compiler += [
            f"--extern={name}={crates[name]}" for name in crates if name in ("tenlane", *FEATURES)
        ]
        probes = [f"const _: () = {{ {probe(line)} }};" for line in lines]
        return refused(compiler, head, lines, probes)


def compare(recorded: list[str], _: Path) -> Findings:
    # `bindgen` adds no item, and takes long to build.
    features = "--features=" + ",".join(name for name in FEATURES if name != "bindgen")
    pages = artifacts(cargo("doc", "--no-deps", features))["tenlane"].parent
    known = {key(line) for line in recorded}
    listed = rustdoc.public_lines(pages) + [f"feature {name}" for name in FEATURES]
    if len({key(line) for line in listed}) < len(listed):
        raise SystemExit("interface: two Rust items have one key, so a new one could go unrecorded")
    lines = recorded + (added := [line for line in listed if key(line) not in known])

    broken = refused_by_rustc((HERE / "usage.rs").read_text(), lines, features)
    plain = [line for line in lines if not NEEDS_A_FEATURE.search(line)]
    broken = broken or refused_by_rustc("use tenlane::{sys::*, *};", plain)

    # Otherwise pages of a new form would hide every addition.
    if not broken and (unlisted := known - {key(line) for line in listed}):
        broken = [f"{name}\n    rustdoc.py no longer finds it" for name in sorted(unlisted)]
    return Findings(broken + rustdoc.closed_types(pages), added)
