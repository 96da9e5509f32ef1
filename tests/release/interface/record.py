"""What the parts of the record share. A record is a text file with one promise on each line."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


@dataclass
class Findings:
    """The recorded lines that no longer hold, each with its cause, and the lines to add."""

    broken: list[str]
    added: list[str]


def output_of(*command: str | Path, source: str = "") -> str:
    done = subprocess.run(command, cwd=ROOT, input=source, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise SystemExit(f"interface: this failed: {' '.join(map(str, command))}")
    return done.stdout


def refused(compiler: Sequence[str], head: str, lines: list[str], probes: list[str]) -> list[str]:
    """Compiles `head` and then a probe of each line, and gives the lines whose probes fail."""
    done = subprocess.run(
        compiler, cwd=ROOT, input="\n".join([head, *probes]), capture_output=True, text=True
    )
    if done.returncode == 0:
        return []
    first = head.count("\n") + 2
    errors = re.findall(r"^<\w+>:(\d+):\d+: ((?:fatal )?error.*)", done.stderr, re.MULTILINE)
    causes = {int(number) - first: cause for number, cause in reversed(errors)}
    if not causes or min(causes) < 0:
        return [done.stderr]
    return [f"{lines[index]}\n    {cause}" for index, cause in sorted(causes.items())]
