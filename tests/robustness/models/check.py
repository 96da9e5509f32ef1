"""Checks the models with SPIN: check.py WORK_FOLDER [--short] [--jobs N] [MODEL...]"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from model import HERE, Model, Search, all_models

MEMORY_MB = 6000
DEPTH = {True: 200_000, False: 5_000_000}  # by whether the search is short
INCOMPLETE = ("max search depth too small", "-DMEMLIM bound", "out of memory", "VECTORSZ")

Line = tuple[str, int]


@dataclass
class Outcome:
    problem: str = ""
    unreached: set[Line] = field(default_factory=set)


def run(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    output = done.stdout + done.stderr
    if done.returncode != 0 or re.search(r"^spin: .*Error", output, re.MULTILINE):
        raise RuntimeError(f"{command[0]} failed with {done.returncode}:\n{output}")
    return output


def verify(search: Search, folder: Path) -> str:
    """Builds the verifier and runs it. It stores whole states, so the search is exhaustive."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for source in HERE.glob("*.pml"):
        shutil.copy(source, folder)
    run(folder, "spin", *(f"-D{word}" for word in search.definitions()), "-a", search.path.name)
    flags = ["-O0"] if search.is_short else ["-O2", "-DCOLLAPSE"]
    flags += ["-w", "-DSAFETY", "-DNOFAIR", f"-DMEMLIM={MEMORY_MB}"]
    run(folder, "cc", *flags, "-o", "pan", "pan.c")
    return run(folder, "./pan", f"-m{DEPTH[search.is_short]}", "-w21" if search.is_short else "-w26")


def judge(search: Search, report: str, folder: Path) -> str:
    """What is wrong, or nothing."""
    found = re.search(r"^pan:1: (.*)", report, re.MULTILINE)
    error = found[1].replace("invalid end state", "deadlock") if found else ""
    if search.fault and error and search.expected in error and "invalid array index" not in error:
        return ""
    if error:
        settings = " ".join(f"-D{word}" for word in search.definitions())
        return f"{error}\n    to see how: cd {folder} && spin {settings} -t -p {search.path.name}"
    for sign in (*INCOMPLETE, "Search not completed"):
        if sign in report:
            return f"the search is incomplete: {sign}"
    if "errors: 0" not in report:
        return f"the verifier gave no verdict:\n{report}"
    return "the planted fault was not found" if search.fault else ""


def check(search: Search, work: Path) -> Outcome:
    folder = work / re.sub(r"\W+", "-", str(search))
    start = time.monotonic()
    try:
        report = verify(search, folder)
    except RuntimeError as error:
        print(f"FAILED {search}: {error}", flush=True)
        return Outcome(str(error))
    (folder / "report.txt").write_text(report)
    if problem := judge(search, report, folder):
        print(f"FAILED {search}: {problem}", flush=True)
        return Outcome(problem)
    states = re.findall(r"(\S+) states, stored", report)[-1]
    result = "found" if search.fault else f"holds in all {float(states):,.0f} states"
    print(f"{search}: {result} ({time.monotonic() - start:.1f} s)", flush=True)
    lines = re.findall(r'^\t(\S+):(\d+), state \d+, "(?!-end-)', report, re.MULTILINE)
    return Outcome("", {(file, int(line)) for file, line in lines})


def unreached(model: Model, outcomes: list[Outcome]) -> list[str]:
    """A statement that no search reaches proves nothing."""
    source = model.text.splitlines()
    return [
        f"no search reaches line {line}: {source[line - 1].strip()}"
        for file, line in sorted(set.intersection(*(outcome.unreached for outcome in outcomes)))
        if file == model.path.name and not re.search(r"unreached:|assert\(false", source[line - 1])
    ]


def check_models(models: list[Model], work: Path, short: bool, jobs: int) -> list[str]:
    if problems := [f"{model.path.name}: {text}" for model in models for text in model.problems()]:
        return problems
    searches = [
        search
        for model in models
        for search in model.proofs(short) + model.faults()[: 1 if short else None]
    ]
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = dict(zip(searches, pool.map(lambda s: check(s, work), searches), strict=True))
    problems = [f"{search} failed" for search, outcome in outcomes.items() if outcome.problem]
    for model in [] if short else models:
        proved = [outcomes[search] for search in model.proofs(short)]
        problems += [f"{model.path.name}: {text}" for text in unreached(model, proved)]
    return problems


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
    problems = check_models(chosen, arguments.work, arguments.short, arguments.jobs)
    for problem in problems:
        print(f"model-check: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
