"""The commands: tenlane-shm's, the example program's, and the make targets that users run."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from record import ROOT, Findings, output_of

USERS_TARGETS = ("all", "setup", "demo", "test", "example", "install", "clean")


def tool(program: Path) -> list[str]:
    """What the help lists and the program does take, and the keys of its JSON."""
    usage = output_of(program, "--help")
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        there = (program, "--directory", scratch)
        for entry in re.findall(r"^  ([-a-z]+(?: [A-Z.]+)*)  ", usage, re.MULTILINE):
            word, *values = entry.split()
            trial = [word, *values, "--help"] if word.startswith("--") else [word]
            if b"unknown" not in subprocess.run([*there, *trial], capture_output=True).stderr:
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


def example() -> list[str]:
    """Read from the source, since most commands need features that take minutes to build."""
    source = ROOT / "rust-example/src"
    shared = {"team::Arguments": "team.rs", "Compute": "mod.rs"}
    lines = []
    main = (source / "main.rs").read_text()
    for variant, module in re.findall(r"(\w+)\((\w+)::Arguments", main):
        [path] = [*source.glob(f"commands/{module}.rs"), *source.glob(f"commands/{module}/mod.rs")]
        text = path.read_text()
        for struct in re.findall(r"#\[command\(flatten\)\]\s+\w+: (?:super::)?(.*),", text):
            text += (source / "commands" / shared[struct]).read_text()
        command = f"rust-example {variant.lower()}"
        if re.search(
            r"#\[(?:arg|command)\(.*\b(?:(?:name|id|long|rename_all) =|short)", main + text
        ):
            raise SystemExit(f"interface: {command} has a name that commands.py cannot read")
        lines.append(command)
        for struct in re.findall(
            r"struct (?:Arguments|Compute) \{(.*?)^\}", text, re.DOTALL | re.MULTILINE
        ):
            for attribute, field in re.findall(
                r"(?:#\[(.*)\]\n)?^    (\w+):", struct, re.MULTILINE
            ):
                if "flatten" not in attribute:
                    is_flag = re.search(r"\blong\b", attribute)
                    word = "--" + field.replace("_", "-") if is_flag else field.upper()
                    lines.append(f"{command} {word}")
    return lines


def compare(recorded: list[str], build: Path) -> Findings:
    targets = output_of("tests/scripts/targets.sh").split()
    lines = tool(build / "tenlane-shm") + example()
    lines += [f"make {target}" for target in USERS_TARGETS if target in targets]
    return Findings(
        [f"{line}\n    it is gone" for line in recorded if line not in lines],
        [line for line in lines if line not in recorded],
    )
