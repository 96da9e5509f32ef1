"""The manual's pages, split into prose and code blocks."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FENCE = re.compile(r"^( *)(```+|~~~+)(.*?)\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    """`lead` is the paragraph before the block."""

    line: int
    tags: list[str]
    code: str
    lead: str


@dataclass
class Page:
    path: Path
    prose: str
    blocks: list[Block]


def read(path: Path) -> Page:
    text, blocks = path.read_text(), []
    for fence in FENCE.finditer(text):
        before = text[: fence.start()]
        lead = before.rstrip().rpartition("\n\n")[2]
        blocks.append(Block(before.count("\n") + 1, fence[3].split(","), fence[4], lead))
    return Page(path, FENCE.sub("", text), blocks)


def all_pages() -> list[Page]:
    return [read(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]]


@cache
def make_targets() -> list[str]:
    return subprocess.check_output([ROOT / "tests/scripts/targets.sh"], text=True).split()


def unknown_targets(command: str) -> list[str]:
    """The words of a `make` command that are no target, variable, option or file to build."""
    words = re.sub(r"#.*|'.*?'|\".*?\"", "", command).split()[1:]
    return [
        word for word in words if re.fullmatch(r"[a-z][\w-]*", word) and word not in make_targets()
    ]
