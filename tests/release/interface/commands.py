"""The commands: tenlane-shm's, and the make targets that users run."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from record import HERE, ROOT, Additions, added, gone, output_of

RECORD = HERE / "commands.txt"
MISUSE = 2
USERS_TARGETS = ("all", "setup", "demo", "test", "example", "install", "clean")


def is_accepted(command: tuple[str | Path, ...], entry: str) -> bool:
    """Tries an entry of the help. A command that is given no operands may call that a misuse."""
    word, *values = entry.split()
    is_flag = word.startswith("--")
    trial = [word, *values, "--help"] if is_flag else [word]
    done = subprocess.run([*command, *trial], capture_output=True)
    lacks_operands = bool(values) and not is_flag and b"unknown" not in done.stderr
    return done.returncode == (MISUSE if lacks_operands else 0)


def tool(program: Path) -> list[str]:
    """What the help lists and the program does take, and the keys of its JSON."""
    usage = output_of(program, "--help")
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        there = (program, "--directory", scratch)
        for entry in re.findall(r"^  ([-a-z]+(?: [A-Z.]+)*)  ", usage, re.MULTILINE):
            if is_accepted(there, entry):
                lines.append(f"tenlane-shm {entry}")
        model = ROOT / "rust-example/digits/model.safetensors"
        segment = json.loads(output_of(*there, "--json", "load", model, "model"))
        keys = segment | {f"tensors.{key}": value for key, value in segment["tensors"][0].items()}
        lines += [f"tenlane-shm --json {key}: {type(keys[key]).__name__}" for key in keys]
        saved = f"{scratch}/saved.safetensors"
        for words in (
            ["ls"],
            ["sweep"],
            ["show", "model"],
            ["save", "model", saved],
            ["rm", "model"],
        ):
            printed = json.loads(output_of(*there, "--json", *words))
            lines.append(f"tenlane-shm --json {words[0]} prints a {type(printed).__name__}")
        for outcome, words in {"success": ["ls"], "failure": ["rm", "x"], "misuse": []}.items():
            status = subprocess.run([*there, *words], capture_output=True).returncode
            lines.append(f"tenlane-shm exits with {status} on {outcome}")
    return lines


def current(build: Path) -> list[str]:
    targets = output_of("tests/scripts/targets.sh").split()
    lines = [f"make {target}" for target in USERS_TARGETS if target in targets]
    return tool(build / "tenlane-shm") + lines


def broken(build: Path) -> list[str]:
    return gone(RECORD, current(build))


def additions(build: Path) -> Additions:
    return {RECORD: added(RECORD, current(build))}
