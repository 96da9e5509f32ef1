"""A step of the `graph` example's PyTorch twin.

In the variant `single` one process takes each whole batch. In `pair` two divide it, on a core each.
With `-whole`, a process scores all its edges at once.
"""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import torch
from cases import Case
from torch import Tensor

PR_SET_PDEATHSIG = 1


def stepper(case: Case, variant: str, folder: Path) -> Callable[[], Tensor]:
    sys.path.append(str(Path(__file__).parents[1] / "reference/graph"))
    import twin

    (_, batch, batches), size = case.settings, 2 if variant.startswith("pair") else 1
    if variant.endswith("-whole"):
        twin.PIECE = batch
    if size > 1:
        torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        exported = Path(temporary) / "run.safetensors"
        command = [folder.parents[1] / "bin/tenlane", 1, case.kind, folder, "export", exported]
        subprocess.run([str(word) for word in (*command, *case.settings)], check=True)
        trainer = twin.Trainer(exported, size=size)
    edges, negatives = trainer.graph.split()[0][-batches * batch :], trainer.graph.negatives[0]
    steps = (trainer.step(part, negatives)[0] for part in cycle(twin.batches(edges, batch)))

    cores = sorted(os.sched_getaffinity(0))

    def follow(rank: int) -> None:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        trainer.rank = rank
        torch.set_num_threads(1)
        os.sched_setaffinity(0, cores[rank::size] or cores)
        try:
            for _ in steps:
                pass
        finally:
            trainer.barrier.abort()

    for rank in range(1, size):
        multiprocessing.get_context("fork").Process(target=follow, args=(rank,)).start()
    os.sched_setaffinity(0, cores[::size])
    return steps.__next__
