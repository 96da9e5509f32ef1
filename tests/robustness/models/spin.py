"""Runs SPIN, and the verifier that it writes, which is called pan."""

import re
import shutil
import subprocess
from pathlib import Path

from model import HERE, Search

MEMORY_MB = 6000
MOST_BYTES_TO_OPTIMISE = 400_000  # beyond that, gcc takes minutes

Line = tuple[str, int]
State = tuple[str, int]  # a process type, and a place in it


class Failure(Exception):
    pass


def run(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    output = done.stdout + done.stderr
    if done.returncode != 0 or re.search(r"^spin: .*Error", output, re.MULTILINE):
        raise Failure(f"{command[0]} failed with {done.returncode}:\n{output}")
    return output


def generate(search: Search, folder: Path, *options: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for source in HERE.glob("*.pml"):
        shutil.copy(source, folder)
    definitions = [f"-D{word}" for word in search.definitions()]
    run(folder, "spin", *definitions, *options, "-a", search.path.name)


def explore(search: Search, folder: Path) -> str:
    """It stores whole states, so the search is exhaustive. Partial order reduction would be unsound
    with a rendezvous in an escape."""
    is_large = (folder / "pan.m").stat().st_size > MOST_BYTES_TO_OPTIMISE
    flags = ["-O0"] if search.is_short or is_large else ["-O1"]
    flags += ["-w", "-DSAFETY", "-DNOFAIR", "-DNOREDUCE", f"-DMEMLIM={MEMORY_MB}"]
    run(folder, "cc", *flags, "-o", "pan", "pan.c")
    limits = ["-m100000", "-w20"] if search.is_short else ["-m2000000", "-w25"]
    report = run(folder, "./pan", *limits)
    (folder / "report.txt").write_text(report)
    return report


def verify(search: Search, folder: Path) -> str:
    generate(search, folder)
    return explore(search, folder)


def statements(search: Search, folder: Path) -> dict[State, Line]:
    """Prepares the search for `reached`. pan tracks nothing inside a `d_step` or merged statements,
    and misreports files, so this has neither, and reads pan's tables."""
    generate(search, folder, "-Dd_step=atomic", "-o3")
    source, transitions = ((folder / name).read_text() for name in ("pan.c", "pan.t"))

    def table(name: str) -> str:
        return re.findall(rf"\b{name} ?\[\] = \{{(.*?)\}};", source, re.DOTALL)[0]

    found = {}
    for number, name in enumerate(re.findall(r'"(.*)"', table("procname"))[:-1]):
        lines = re.findall(r"\d+", table(f"src_ln{number}"))
        files = {
            place: file
            for file, first, last in re.findall(r'"(.*)", (\d+), (\d+)', table(f"src_file{number}"))
            for place in range(int(first), int(last) + 1)
        }
        pattern = rf'trans\[{number}\]\[(\d+)\]\s*= settr\(\d+,\d+,\d+,[1-9]\d*,\d+,"(.*?)"'
        for place, text in re.findall(pattern, transitions):
            # A condition counts as reached once it is tried, so only effects tell anything.
            if not re.fullmatch(r"[(!].*|else|break|\.\(goto\)|goto :.*|-end-", text):
                found[name, int(place)] = files[int(place)], int(lines[int(place)])
    return found


def reached(search: Search, folder: Path, states: dict[State, Line]) -> set[State]:
    report = explore(search, folder)
    if "errors: 0" not in report or "unreached in" not in report:
        raise Failure(f"{search} fails once each d_step is only atomic:\n{report}")
    return states.keys() - {
        (name or ":init:", int(place))
        for name, text in re.findall(r"unreached in (?:proctype (\w+)|init)\n((?:\t.*\n)*)", report)
        for place in re.findall(r", state (\d+)", text)
    }
