"""The commands and flags of the example program, as clap's help lists them."""

import re
from pathlib import Path

from record import CARGO, HERE, Additions, added, gone, output_of

RECORD = HERE / "example.txt"
# This is the build that `make test-example-inputs` uses.
RUN = [*CARGO, "run", "-q", "--locked", "--manifest-path=rust-example/Cargo.toml", "-Ffull", "--"]


def current() -> list[str]:
    lines = []
    for command in re.findall(r"^  (?!help )([a-z][\w-]*)  ", output_of(*RUN, "-h"), re.MULTILINE):
        usage = output_of(*RUN, command, "-h")
        entries = re.findall(r"^ {2,6}(?:[<\[]([A-Z_]+)|(?:-\w, )?(--[\w-]+))", usage, re.MULTILINE)
        words = [operand or flag for operand, flag in entries if flag != "--help"]
        lines += [f"rust-example {command} {word}".strip() for word in ["", *words]]
    return lines


def broken(_: Path) -> list[str]:
    return gone(RECORD, current())


def additions(_: Path) -> Additions:
    return {RECORD: added(RECORD, current())}
