"""tried.py SCRIPT PAGE: prints, as shell commands, the blocks of PAGE that SCRIPT is to try.

A block that needs Cargo, an installation, MPI or PyTorch follows a comment of the form
`<!-- tried by SCRIPT -->`. A shell script runs all such blocks of a page with `follow_page PAGE`,
and a Python script gets them from `tried_blocks(__file__, "PAGE")`.
"""

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT, Block, Page, read

# What a shell script can do with a block, by its language.
SHELL_FORMS = {"sh": "{code}", "toml": "printf %s {quoted} >> Cargo.toml\n"}
# Another block is saved for those commands if the text before it names its file in this way.
FILE_TO_SAVE = re.compile(r"Put\s+this\s+in\s+`([\w/-]+\.rs)`|`(\w+\.c)`")


def script_of(block: Block) -> Path | None:
    marker = re.search(r"<!-- tried by (\S+) -->$", block.lead)
    return ROOT / marker[1] if marker else None


def why_untried(page: Page, block: Block, script: Path) -> str | None:
    name, page_name = script.relative_to(ROOT), page.path.relative_to(ROOT)
    if not script.is_file():
        return f"there is no {name}"
    is_python = script.suffix == ".py"
    call = f'tried_blocks(__file__, "{page_name}")' if is_python else f"follow_page {page_name}"
    if not re.search(rf"^[^#\n]*{re.escape(call)}", script.read_text(), re.MULTILINE):
        return f"{name} does not read it: it lacks `{call}`"
    if not is_python and block.tags[0] not in SHELL_FORMS:
        return f"follow_page cannot run a block of {block.tags[0]}"
    return None


def tried_blocks(script: str, page: str) -> list[str]:
    path = Path(script).resolve()
    return [block.code for block in read(ROOT / page).blocks if script_of(block) == path]


def shell_steps(script: str, page: str) -> Iterator[str]:
    for block in read(ROOT / page).blocks:
        quoted = shlex.quote(block.code)
        if script_of(block) == Path(script).resolve():
            yield SHELL_FORMS[block.tags[0]].format(code=block.code, quoted=quoted)
        elif file := FILE_TO_SAVE.search(block.lead):
            path = f'"$page_start/{file[1] or file[2]}"'
            yield f"printf %s {quoted} | install -D -m 644 /dev/stdin {path}\n"


if __name__ == "__main__":
    if not tried_blocks(*sys.argv[1:]):
        sys.exit(f"No block of {sys.argv[2]} is tried by {sys.argv[1]}.")
    print("page_start=$PWD\n", *shell_steps(*sys.argv[1:]), sep="", end="")
