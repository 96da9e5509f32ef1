"""Runs `rust-example graph`, and its PyTorch twin on the same graph, weights and negative samples.

The arguments are the command that runs the example, with any of its own arguments. On the synthetic
graph the twin also runs without its memory and without its neighbours, which must both be needed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import twin

TOLERANCE = 0.02
# The example's goal on the synthetic graph.
PLANTED_GOAL = 0.87


def twins_precision(exported: Path, batch: int, without: str) -> float:
    print(f"\nPyTorch, without its {without}" if without else "\nPyTorch")
    trainer = twin.Trainer(exported, without)
    precision = twin.run(trainer, batch, lambda loss: print(f"loss {loss:.4f}", flush=True))
    print(f"average precision {precision:.4f}")
    return precision


def takes_an_edge_once(exported: Path, batch: int) -> bool:
    """A batch that is given twice is tied with itself, so the twin's memory must not move on."""
    trainer = twin.Trainer(exported)
    negatives, count = trainer.graph.negatives[0], min(batch, trainer.graph.count // 2)
    with torch.no_grad():
        trainer.step(range(count, 2 * count), negatives)
        first = trainer.memory.clone()
        trainer.step(range(count, 2 * count), negatives)
    return torch.equal(first, trainer.memory)


def main() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--batch", type=int, default=twin.BATCH)
    batch, faults = parser.parse_known_args()[0].batch, []
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder) / "run.safetensors"
        command = [*sys.argv[1:], "--export", str(exported)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        print(output, end="")
        apart = abs(twins_precision(exported, batch, "") - float(output.split()[-1]))
        if not apart <= TOLERANCE:
            faults.append(f"the average precisions differ by more than {TOLERANCE}")
        if not takes_an_edge_once(exported, batch):
            faults.append("the twin's memory takes in an edge twice")
        for without in ("memory", "neighbours") if "synthetic" in output else ():
            if not twins_precision(exported, batch, without) < PLANTED_GOAL:
                faults.append(f"the synthetic graph can be learnt without the {without}")
    print(
        "", *faults, f"The average precisions differ by {apart:.4f}: {len(faults)} faults", sep="\n"
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
