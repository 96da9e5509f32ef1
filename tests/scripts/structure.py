"""Checks the structure of src/: the order of its folders, their size, and cycles between modules.

The order is that of the table in docs/internals/architecture.md. A module is the files of one name
in one folder, such as x.h with x.c or x.width.c. A file depends on the headers that it includes,
and on the files that define the functions that it names.
"""

import graphlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[2]
ARCHITECTURE = "docs/internals/architecture.md"
MOST_FILES = 30

# The text of each file, by its path from the root of the repository.
Tree = dict[str, str]


def folder_of(path: str) -> str:
    """A system's folder, such as src/os/linux/, implements the headers of src/os/."""
    return "src/os/" if path.startswith("src/os/") else f"{PurePosixPath(path).parent}/"


def module_of(path: str) -> str:
    return folder_of(path) + PurePosixPath(path).name.partition(".")[0]


def dependencies(sources: Tree) -> Iterator[tuple[str, str, str]]:
    """Each file, a file that it depends on, and why."""
    code = {
        path: re.sub(r'/\*.*?\*/|//[^\n]*|\'(?:\\.|.)\'|"(?:\\.|[^"\\\n])*"', "", text, flags=re.S)
        for path, text in sources.items()
    }
    definition = re.compile(r"^(?!static|typedef)\w[\w *\n]*?\b(tl_\w+)\([^;{]*\{", re.M)
    homes = {name: path for path in code for name in definition.findall(code[path])}
    for path, text in sources.items():
        for header in re.findall(r'^ *# *include ["<](.*)[">]', text, re.M):
            beside = (ROOT / path).parent.joinpath(header).resolve()
            for found in (f"src/{header}", beside.as_posix().removeprefix(f"{ROOT}/")):
                if found in sources:
                    yield path, found, f"{path} includes {header}"
        for name in sorted(
            homes.keys() & re.findall(r"\btl_\w+(?=\()|(?<=[ (&])tl_\w+", code[path])
        ):
            # A declaration in a header starts its line, and is not a use.
            if path.endswith(".c") or re.search(rf"^(?:[ #].*)\b{name}\b", code[path], re.M):
                yield path, homes[name], f"{path} uses {name} of {homes[name]}"


def cycles(edges: list[tuple[str, str, str]]) -> Iterator[str]:
    graph: dict[str, dict[str, str]] = {}
    for user, used, reason in edges:
        if module_of(user) != module_of(used):
            graph.setdefault(module_of(user), {}).setdefault(module_of(used), reason)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        reasons = [graph[user][used] for user, used in zip(cycle, cycle[1:], strict=False)]
        yield "a cycle between modules:\n    " + "\n    ".join(reasons)
        del graph[cycle[0]][cycle[1]]


def problems(tree: Tree, order: list[str]) -> Iterator[str]:
    for folder, count in Counter(PurePosixPath(path).parent for path in tree).items():
        if count > MOST_FILES:
            yield f"{folder}/ has {count} files, and may have {MOST_FILES}"

    sources = {path: text for path, text in tree.items() if path.endswith((".c", ".h"))}
    if unlisted := sorted({folder_of(path) for path in sources} - set(order)):
        yield from (f"{folder} has no row in {ARCHITECTURE}" for folder in unlisted)
        return
    downward = []
    for user, used, reason in dependencies(sources):
        if order.index(folder_of(used)) > order.index(folder_of(user)):
            yield f"{reason}, but {folder_of(used)} comes after {folder_of(user)} in {ARCHITECTURE}"
        else:
            downward.append((user, used, reason))
    yield from cycles(downward)


def unnoticed_faults() -> Iterator[str]:
    """Tries the check on planted faults, so that it cannot pass by accident."""
    sound = {
        "src/low/a.h": "void tl_a(void);",
        "src/low/a.c": '#include "low/a.h"\nvoid tl_a(void) {}',
        "src/low/b.c": '#include "low/a.h"\nvoid tl_b(void) {}',
        "src/low/b.h": "void tl_b(void);",
        "src/high/c.h": "",
        "src/high/c.c": "int *tl_c(int x,\n          int y) {}",
    }
    planted = [
        ("comes after", {"src/low/d.c": '#include "high/c.h"'}),
        ("comes after", {"src/low/d.c": '#include "../high/c.h"'}),
        ("comes after", {"src/low/d.c": "void tl_d(void) { tl_c(1, 2); }"}),
        ("has no row", {"src/new/d.c": ""}),
        ("has 31 files", {f"src/high/{number}.txt": "" for number in range(29)}),
        ("a cycle", {"src/low/a.width.c": '#include "low/b.h"'}),
        ("a cycle", {"src/low/a.h": "static inline void tl_e(void) {\n    tl_b();\n}"}),
    ]
    order = ["src/low/", "src/high/"]
    for words, files in planted:
        found = [*problems(sound | files, order)]
        if len(found) != 1 or words not in found[0]:
            yield f"a planted fault in {[*files][0]} gave {found}, and not one with '{words}'"


def main() -> int:
    order = re.findall(r"^\| `(src/[\w/]+/)` \|", (ROOT / ARCHITECTURE).read_text(), re.M)
    files = [path for path in sorted(ROOT.glob("src/**/[!.]*")) if path.is_file()]
    tree = {str(path.relative_to(ROOT)): path.read_text() for path in files}
    found = [*unnoticed_faults(), *problems(tree, order)]
    for problem in found:
        print(f"structure: {problem}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
