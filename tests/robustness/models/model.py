"""Reads what a model's opening comment asks for. docs/internals/checks.md gives the syntax."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
LEAST_PROCESSES = 3


@dataclass(frozen=True)
class Search:
    """One run of SPIN. With a fault, it must find an error whose text contains `expected`."""

    path: Path
    settings: tuple[str, ...]
    is_short: bool
    fault: str = ""
    expected: str = ""

    def __str__(self) -> str:
        return " ".join([self.path.stem, *self.definitions()])

    def definitions(self) -> list[str]:
        return [*self.settings, *([f"FAULT_{self.fault}"] if self.fault else [])]


class Model:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = path.read_text()
        # Without those that every model shares.
        self.files = [path, *sorted(HERE.glob(f"{path.stem}_*.pml"))]

    def lines(self, key: str) -> list[str]:
        return re.findall(rf"^ \* {key}: *(.*)$", self.text, re.MULTILINE)

    def proofs(self, short: bool) -> list[Search]:
        return [
            Search(self.path, tuple(line.split()), key == "short")
            for key in (["short"] if short else ["short", "full"])
            for line in self.lines(key)
        ]

    def faults(self) -> list[Search]:
        """Each has the settings of the first short search, but for those that it gives."""
        searches = []
        for line in self.lines("fault"):
            words, _, expected = line.partition("=>")
            name, *changes = words.split()
            by_name = {
                word.split("=")[0]: word for word in self.lines("short")[0].split() + changes
            }
            searches.append(Search(self.path, (*by_name.values(),), True, name, expected.strip()))
        return searches

    def problems(self) -> Iterator[str]:
        if missing := [key for key in ("mirrors", "short", "full", "fault") if not self.lines(key)]:
            yield f"its opening comment has no `{missing[0]}:` line"
            return
        for file, *functions in map(str.split, self.lines("mirrors")):
            source = (ROOT / file).read_text() if (ROOT / file).is_file() else ""
            for function in functions:
                if not re.search(rf"^(\w[^(\n]*\W)?{function}\([^;{{]*\) {{", source, re.MULTILINE):
                    yield f"it mirrors {function}, which {file} does not define"
        planted = set(re.findall(r"\bFAULT_(\w+)", "".join(map(Path.read_text, self.files))))
        for name in sorted(planted ^ {search.fault for search in self.faults()}):
            yield f"FAULT_{name} needs both code and a `fault:` line"
        for line in self.lines("full"):
            count = re.search(r"\bPROCESSES=(\d+)", line)
            if count and int(count[1]) < LEAST_PROCESSES:
                yield f"`full: {line}` has fewer than {LEAST_PROCESSES} processes"


def all_models() -> list[Model]:
    """The files that no other includes."""
    models = [Model(path) for path in sorted(HERE.glob("*.pml"))]
    included = {name for model in models for name in re.findall(r'#include "(.*)"', model.text)}
    return [model for model in models if model.path.name not in included]
