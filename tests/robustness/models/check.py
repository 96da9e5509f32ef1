"""Checks the models with SPIN: check.py WORK_FOLDER [--short] [--jobs N] [MODEL...]"""

import argparse
import re
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import spin
from model import Model, Search, all_models

INCOMPLETE = ("max search depth too small", "-DMEMLIM bound", "out of memory", "not completed")


def judge(search: Search, report: str, folder: Path) -> str:
    """What is wrong, or nothing."""
    found = re.search(r"^pan:1: (.*)", report, re.MULTILINE)
    error = found[1].replace("invalid end state", "deadlock") if found else ""
    is_planted = error.startswith(("deadlock", "assertion")) and "invalid array" not in error
    if search.fault and is_planted and search.expected in error:
        return ""
    if error:
        return f"{error}\n    to see how: cd {folder} && ./pan -r"
    for sign in INCOMPLETE:
        if sign in report:
            return f"the search is incomplete: {sign}"
    if "errors: 0" not in report:
        return f"the verifier gave no verdict:\n{report}"
    return "the planted fault was not found" if search.fault else ""


def passes(work: Path, search: Search) -> bool:
    folder, start = work / re.sub(r"\W+", "-", str(search)), time.monotonic()
    try:
        report = spin.verify(search, folder)
        problem = judge(search, report, folder)
    except spin.Failure as failure:
        problem = str(failure)
    if problem:
        print(f"FAILED {search}: {problem}", flush=True)
        return False
    states = float(re.findall(r"(\S+) states, stored", report)[-1])
    result = "found" if search.fault else f"holds in all {states:,.0f} states"
    print(f"{search}: {result} ({time.monotonic() - start:.1f} s)", flush=True)
    return True


def unreached(work: Path, model: Model) -> list[str]:
    """A line that no search reaches proves nothing. A search is repeated for this only if it has a
    line that is still missing, so list the small ones first."""
    sources = {file.name: file.read_text().splitlines() for file in model.files}
    reached: set[spin.Line] = set()
    missing: set[spin.Line] = set()
    for search in model.proofs(short=False):
        folder = work / f"{model.path.stem}-coverage"
        statements = spin.statements(search, folder)
        missing |= {
            (file, line)
            for file, line in set(statements.values()) - reached
            if file in sources
            and not re.search(r"unreached:|assert\(false", sources[file][line - 1])
        }
        if missing.intersection(statements.values()):
            reached |= {statements[state] for state in spin.reached(search, folder, statements)}
            missing -= reached
    return [
        f"no search reaches {file}:{line}: {sources[file][line - 1].strip()}"
        for file, line in sorted(missing)
    ]


def problems_of(models: list[Model], work: Path, short: bool, jobs: int) -> Iterator[str]:
    if problems := [f"{model.path.name}: {text}" for model in models for text in model.problems()]:
        yield from problems
        return
    searches = [
        search
        for model in models
        for search in model.faults()[: 1 if short else None] + model.proofs(short)
    ]
    with ThreadPoolExecutor(jobs) as pool:
        if failures := list(pool.map(partial(passes, work), searches)).count(False):
            yield f"{failures} of {len(searches)} searches failed"
        elif not short:
            for lines in pool.map(partial(unreached, work), models):
                yield from lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("only", nargs="*")
    arguments = parser.parse_intermixed_args()
    if shutil.which("spin") is None:
        parser.error("SPIN is missing: run `make setup`")
    models = {model.path.stem: model for model in all_models()}
    if unknown := set(arguments.only) - models.keys():
        parser.error(f"there is no model {min(unknown)}; there are {', '.join(models)}")
    chosen = [models[name] for name in arguments.only or models]
    problems = list(problems_of(chosen, arguments.work, arguments.short, arguments.jobs))
    for problem in problems:
        print(f"model-check: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
