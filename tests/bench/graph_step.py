"""A step of the `graph` example's PyTorch twin.

In the variant `single` one process takes each whole batch. In `pair` two divide it, on a thread each.
"""

import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path

import torch
from cases import Case
from torch import Tensor


def stepper(case: Case, variant: str, folder: Path) -> Callable[[], Tensor]:
    sys.path.append(str(Path(__file__).parents[1] / "reference/graph"))
    import twin

    (_, batch, batches), size = case.settings, 2 if variant == "pair" else 1
    if size > 1:
        torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        exported = Path(temporary) / "run.safetensors"
        command = [folder.parents[1] / "bin/tenlane", 1, case.kind, folder, "export", exported]
        subprocess.run([str(word) for word in (*command, *case.settings)], check=True)
        trainer = twin.Trainer(exported)
        edges = trainer.graph.split()[0][-batches * batch :]

        def steps(rank: int) -> Iterator[Tensor]:
            if size > 1:
                trainer.join(Path(temporary) / "rendezvous", rank, size)
            negatives = trainer.graph.negatives[0]
            return (trainer.step(part, negatives)[0] for part in cycle(twin.batches(edges, batch)))

        def follow(rank: int) -> None:
            for _ in steps(rank):
                pass

        for rank in range(1, size):
            multiprocessing.get_context("fork").Process(target=follow, args=(rank,)).start()
        return steps(0).__next__
