"""Compares Tenlane's operations and their gradients with PyTorch's on seeded random cases."""

import argparse
import importlib
import multiprocessing
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
from case import CASES, Case
from check import Fault, Tables, Trial
from derivatives import GradientCase
from gradients import GradientTrial
from headers import HOMES, RULES
from record import Source, features, record, write_index

FAMILIES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\n@case" in path.read_text()
)

# Every function, constant and option of the headers needs a case that passes, or a reason here.
SHARING = "shared memory, which PyTorch has no counterpart of: see tests/unit/shm"
WITHOUT_CASES = {
    "base.h runtime.h context.h affinity.h profile.h": "no arithmetic: see tests/unit/core",
    "tl_context_generator tl_context_set_generator": "no arithmetic: see tests/unit/ops",
    "builder.h cancellation.h": "no arithmetic: see tests/unit/shm",
    "bundle.h files.h checkpoint.h": "containers and files: see tests/unit/io and files.py",
    "tl_block_format_name tl_block_elements tl_block_bytes": "constants: see files.py",
    "dlpack.h": "no arithmetic: see tests/release/package/pytorch.py",
    "shared.h atomic.h sync.h slot.h queue.h loader.h board.h housekeeping.h": SHARING,
    "writable.h": SHARING,
    "group.h": "several processes, and sums in rank order: see tests/unit/shm",
    "model.h": "compared with ONNX Runtime: see tests/reference/onnx",
    "tl_rnn_options.reserved": "it must be zero",
    "TL_BACKWARD_RETAIN tl_backward_options.flags": "no arithmetic: see tests/unit/train",
    "tl_custom_options.saved tl_custom_options.saved_count": "the same",
    "tl_custom_options.release tl_custom_options.user tl_tensor_detach": "the same",
    "tl_sgd_step_all tl_adam_step_all tl_rmsprop_step_all": "the single steps' bits: see the same",
    "tl_tape_sparse_gradients": "tl_coalesce of what tl_tape_gradients adds up: see the same",
    "TL_MAX_RANK TL_MAX_RNN_LAYERS TL_MAX_EINSUM_OPERANDS": "limits",
    "TL_BORROW_READ_ONLY tl_borrow_options.strides tl_borrow_options.flags": "every case has them",
    "tl_borrow_options.release tl_borrow_options.user": "ownership: see tests/unit/tensor",
}
EXCUSED = {word for words in WITHOUT_CASES for word in words.split()}
# Each of these also needs a case that passes on a tape.
ON_TAPE = [*RULES, *(n for n in HOMES if n.startswith(("TL_UNARY_", "TL_BINARY_", "TL_REDUCE_")))]
ON_TAPE.remove("TL_RULE_CUSTOM")  # which joins the seeds of any case that has several
GRADIENT = ".grad"
SHOWN_FAULTS = 2
PATIENCE_SECONDS = 300


@dataclass
class Outcome:
    name: str
    matched: int = 0
    refused: int = 0
    faults: list[str] = field(default_factory=list)
    share_used: float = 0
    used: set[str] = field(default_factory=set)
    on_tape: set[str] = field(default_factory=set)


def run_cases(name: str, seeds: range, build: Path, progress: Any) -> Outcome:
    outcome, tables = Outcome(name), Tables(build)
    for seed in seeds:
        progress.value = seed
        trial = (
            GradientTrial(GradientCase(name.removesuffix(GRADIENT), seed), tables)
            if name.endswith(GRADIENT)
            else Trial(Case(name, seed), tables)
        )
        c = trial.c
        if isinstance(trial, GradientTrial) and not trial.tracked:
            continue
        try:
            trial.judge()
        except Fault as fault:
            source = Source(c)
            lines = [f"{c}: {fault}", *source.lines, *trial.describe(source.numbers)]
            outcome.faults.append("\n    ".join(lines))
            continue
        outcome.refused += bool(c.refusal)
        if not c.refusal:
            outcome.matched += 1
            outcome.share_used = max(outcome.share_used, trial.share_used)
            outcome.used.update(features(c.made))
        if not c.refusal and isinstance(trial, GradientTrial):
            outcome.on_tape.update(features(c.made), trial.rules)
    if len(seeds) >= 50 and outcome.refused > len(seeds) / 2 and not name.endswith(GRADIENT):
        outcome.faults.append(f"{name}: most cases are refusals, so little was compared")
    outcome.used |= tables.tl.used
    return outcome


def work(pipe: Any, name: str, seeds: range, build: Path, progress: Any) -> None:
    try:
        pipe.send(run_cases(name, seeds, build, progress))
    except Exception:
        pipe.send(Outcome(name, faults=[f"{name}:{progress.value}: {traceback.format_exc(-2)}"]))


def outcomes(jobs: list[tuple[str, range]], build: Path, at_once: int) -> Iterator[Outcome]:
    """Runs each job in a process of its own, so that a crash or a hang names its case."""
    forking = multiprocessing.get_context("fork")
    running: dict[Any, tuple[str, Any, Any]] = {}
    while jobs or running:
        while jobs and len(running) < at_once:
            name, seeds = jobs.pop(0)
            (ours, theirs), progress = forking.Pipe(False), forking.RawValue("q")
            process = forking.Process(target=work, args=(theirs, name, seeds, build, progress))
            process.start()
            theirs.close()
            running[ours] = (name, process, progress)
        seen = [progress.value for _, _, progress in running.values()]
        ready: list[Any] = wait([*running], PATIENCE_SECONDS)
        for (_, process, progress), seed in zip(running.values(), seen, strict=True):
            if not ready and progress.value == seed:
                process.kill()
        for pipe in ready:
            name, process, progress = running.pop(pipe)
            try:
                yield pipe.recv()
            except EOFError:
                process.join()
                fault = f"{name}:{progress.value}: crashed or hung, exit code {process.exitcode}"
                yield Outcome(name, faults=[fault])
            process.join()


def select(words: list[str], seeds: range) -> list[tuple[str, range]]:
    jobs = []
    for word in words or FAMILIES:
        named, _, seed = word.partition(":")
        name = named.removesuffix(GRADIENT)
        modes = [GRADIENT] if name != named else [""] if seed else ["", GRADIENT]
        found = [key for key, (f, _) in CASES.items() if name in (key, f.__module__, "")]
        names = [key + mode for key in found for mode in modes]
        if not names or not (seed or "0").isdigit():
            sys.exit(f"{word} is no family, operation or operation:seed. Families: {FAMILIES}")
        jobs += [(key, range(int(seed), int(seed) + 1) if seed else seeds) for key in names]
    return jobs


def uncovered(used: set[str]) -> list[str]:
    return [name for name, home in HOMES.items() if not {name, home} & (EXCUSED | used)]


def stale_excuses(used: set[str]) -> list[str]:
    """The words of WITHOUT_CASES that name nothing, or only what a case has used."""
    unused = {word for name, home in HOMES.items() if name not in used for word in (name, home)}
    return sorted(EXCUSED - unused)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"[FAMILY or OPERATION][{GRADIENT}][:SEED]")
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds libtenlane.so")
    parser.add_argument("--cases", type=int, default=300, help="of each operation")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="write cases to replay")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    for family in FAMILIES:
        importlib.import_module(family)
    jobs = select(options.only, range(options.first_seed, options.first_seed + options.cases))
    if options.record:
        for family in sorted(
            {CASES[name.removesuffix(GRADIENT)][0].__module__ for name, _ in jobs}
        ):
            record(family, options.record)
        write_index(FAMILIES, options.record)
        return 0

    total = Outcome("total")
    print(f"{'operation':32} matched refused  faults  share of the f32 tolerance used", flush=True)
    for outcome in outcomes(jobs, options.build, options.jobs):
        if not (outcome.matched or outcome.refused or outcome.faults):  # no floating input to track
            continue
        counts = f"{outcome.matched:7} {outcome.refused:7} {len(outcome.faults):7}"
        share = f"  {outcome.share_used:.2f}" if outcome.share_used else ""
        print(f"{outcome.name:32} {counts}{share}", flush=True)
        for fault in sorted(outcome.faults, key=lambda text: "]: " not in text)[:SHOWN_FAULTS]:
            print(f"  {fault}", flush=True)
        total.matched += outcome.matched
        total.refused += outcome.refused
        total.faults += outcome.faults
        total.used |= outcome.used
        total.on_tape |= outcome.on_tape
    missing = [] if options.only else uncovered(total.used)
    if missing:
        print("No case passes with, and no reason is given for:", *missing)
    is_whole = options.only in ([], [GRADIENT])
    if untaped := [name for name in ON_TAPE if is_whole and name not in total.on_tape]:
        print("No case of a gradient passes with:", *untaped)
    if stale := stale_excuses(total.used):
        print("These no longer belong in WITHOUT_CASES:", *stale)
    print(
        f"PyTorch {torch.__version__}: {total.matched} cases matched,"
        f" {total.refused} were rightly refused, {len(total.faults)} failed"
    )
    return 1 if total.faults or missing or untaped or stale else 0


if __name__ == "__main__":
    sys.exit(main())
