"""What the parts of the interface check share. A record has one promise on each line."""

import os
import shlex
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
CARGO = shlex.split(os.environ.get("CARGO", "cargo"))

# The lines that a release appends to each record.
Additions = dict[Path, list[str]]


def output_of(*command: str | Path, source: str = "") -> str:
    done = subprocess.run(command, cwd=ROOT, input=source, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        words = shlex.join(map(str, command))
        raise SystemExit(f"interface: this failed with {done.returncode}: {words}")
    return done.stdout


def gone(record: Path, current: list[str]) -> list[str]:
    recorded = record.read_text().splitlines()
    return [f"{line}\n    it is gone, or fails" for line in recorded if line not in current]


def added(record: Path, current: list[str]) -> list[str]:
    recorded = set(record.read_text().splitlines())
    return [line for line in dict.fromkeys(current) if line not in recorded]
