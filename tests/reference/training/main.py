"""Trains three models in PyTorch and through the Rust modules, from the same weights and batches.

The arguments are the command that runs the Rust side, which finds its files in TENLANE_EXCHANGE.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import modules
import torch
import torch.nn.functional as F
from models import CLASSES, RUNS
from safetensors.torch import load_file, save_file

STEPS, BATCH = 50, 32
# How far any step's loss may be from PyTorch's. In f64, so may any element of the final state.
TOLERANCES = {"f32": (torch.float32, 1e-3), "f64": (torch.float64, 1e-9)}


def prepare(folder: Path, name: str, precision: str) -> None:
    dtype, run = TOLERANCES[precision][0], RUNS[name]
    labels = torch.randint(CLASSES, (STEPS, BATCH))
    x = run.samples(labels)
    inputs = {"x": x.to(dtype) if x.is_floating_point() else x, "labels": labels}
    save_file(inputs, folder / f"{name}-{precision}.inputs.safetensors")
    save_file(run.model().to(dtype).state_dict(), folder / f"{name}-{precision}.theirs.safetensors")


def faults(folder: Path, name: str, precision: str) -> Iterator[str]:
    (dtype, tolerance), run, title = TOLERANCES[precision], RUNS[name], f"{name}-{precision}"
    inputs, first, ours, results = (
        load_file(folder / f"{title}.{part}.safetensors")
        for part in ("inputs", "theirs", "ours", "results")
    )
    model, losses = run.model().to(dtype), []
    model.load_state_dict(first)
    optimizer = run.optimizer(model.parameters())
    for x, labels in zip(inputs["x"], inputs["labels"], strict=True):
        loss = F.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        if run.most_gradient_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), run.most_gradient_norm)
        optimizer.step()
        losses.append(loss.item())
    apart = (results["losses"] - torch.tensor(losses, dtype=torch.float64)).abs().max()
    state = torch.stack([(ours[k] - x).abs().max().double() for k, x in model.state_dict().items()])
    print(
        f"{title:12} loss {losses[0]:.3f} to {losses[-1]:.3f}; the largest difference in"
        f" {STEPS} losses is {apart:.1e}, and in the final state {state.max():.1e}"
    )
    if not apart <= tolerance:
        yield f"{title}: the losses differ by more than {tolerance}"
    if precision == "f64" and not state.max() <= tolerance:
        yield f"{title}: the final states differ by more than {tolerance}"
    if not losses[-1] < 0.8 * losses[0]:
        yield f"{title}: the model learns too little to show anything"
    model.load_state_dict(ours, strict=True)


def main() -> int:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for run in product(RUNS, TOLERANCES):
            prepare(folder, *run)
        modules.prepare(folder)
        subprocess.run(sys.argv[1:], env=os.environ | {"TENLANE_EXCHANGE": temporary}, check=True)
        found = [fault for run in product(RUNS, TOLERANCES) for fault in faults(folder, *run)]
        found += modules.faults(folder, Path(__file__).parents[3] / "ffi/tenlane/src/nn/mod.rs")
    print(*found, f"PyTorch {torch.__version__}: {len(found)} faults", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
