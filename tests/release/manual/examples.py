"""Runs a page's code blocks, or checks that a doctest or a script does."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT, Block, Page, unknown_targets
from tried import script_of, why_untried

CRATE_ROOTS = [ROOT / "ffi/tenlane/src/lib.rs", ROOT / "rust-example/src/lib.rs"]
TAGS_THAT_RUN = {"rust", "standalone_crate", "test_harness"}
# The examples must not see or sweep the segments of whoever runs the tests.
SHELL_START = """set -euo pipefail
tenlane-shm() { build/tenlane-shm --directory "$PWD" "$@"; }
make() { :; }
"""


class BadExample(Exception):
    pass


def is_doctested(page: Page) -> bool:
    return any(
        (root.parent / included).resolve() == page.path
        for root in CRATE_ROOTS
        for included in re.findall(r'#\[doc = include_str!\("(.*)"\)\]', root.read_text())
    )


def run(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, input="")
    if done.returncode != 0:
        raise BadExample(f"it fails with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def run_c(block: Block, folder: Path) -> str:
    """The file keeps the name that the text before it gives, for shell blocks to use."""
    name = [*re.findall(r"`(\w+\.c)`", block.lead), "example.c"][0]
    (folder / name).write_text(block.code)
    compiler = shlex.split(f"{os.environ['CC']} {os.environ['WARNINGS']} -Werror -std=gnu11")
    run([*compiler, "-Iinclude", name, "build/libtenlane.a", "-pthread", "-lm"], folder)
    return run(["./a.out"], folder)


def run_shell(block: Block, folder: Path) -> str:
    """`make` is not run, since it is what runs this. Its targets must exist."""
    for command in re.findall(r"^make\b[^&\n]*", block.code, re.MULTILINE):
        if unknown := unknown_targets(command):
            raise BadExample(f"there is no target {unknown[0]}")
    return run(["bash", "-c", SHELL_START + block.code], folder)


def try_block(page: Page, block: Block, folder: Path, last_output: str) -> str:
    """Gives what the block printed."""
    language = block.tags[0]
    if language == "rust":
        if not TAGS_THAT_RUN.issuperset(block.tags) or not is_doctested(page):
            raise BadExample("no doctest runs it: see CRATE_ROOTS and TAGS_THAT_RUN")
    elif language == "c":
        return run_c(block, folder)
    elif script := script_of(block):
        if reason := why_untried(page, block, script):
            raise BadExample(reason)
    elif language == "sh":
        return run_shell(block, folder)
    elif language != "text":
        raise BadExample("nothing runs it: tag it rust, c, sh or text, or say what tries it")
    elif block.lead.endswith("prints:") and block.code != last_output:
        raise BadExample(f"the example prints:\n{last_output}")
    return ""


def problems(page: Page, build: Path) -> Iterator[str]:
    """The blocks run in order, in a folder that looks like a built checkout."""
    if re.search(r"\n\n {4,}\S|```|~~~", page.prose):
        yield "a code block is indented, or its fence is not closed"
    with tempfile.TemporaryDirectory() as scratch:
        folder, output = Path(scratch), ""
        (folder / "build").symlink_to(build)
        for name in ("include", "rust-example"):
            (folder / name).symlink_to(ROOT / name)
        for block in page.blocks:
            try:
                output = try_block(page, block, folder, output)
            except BadExample as problem:
                yield f"the block at line {block.line}: {problem}"
