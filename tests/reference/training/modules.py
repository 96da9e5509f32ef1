"""Each kind of module, as ffi/tenlane/tests/runs/modules.rs has it, and the shape of an input."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

# The chance that a right initialisation fails the test of one tensor.
FALSE_ALARM = 1e-9
SEQUENCES, IMAGES = (5, 3, 48), (2, 48, 9, 8)


def modules() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    """A name is the Rust type's, and then what sets the case apart."""
    return {
        "Linear": (nn.Linear(48, 600), SEQUENCES),
        "Linear-unbiased": (nn.Linear(48, 64, bias=False), SEQUENCES),
        "Conv-1d": (nn.Conv1d(48, 600, 3, dilation=2), (2, 48, 11)),
        "Conv-grouped": (nn.Conv2d(48, 600, (3, 2), stride=2, padding=1, groups=4), IMAGES),
        "Conv-transposed-1d": (nn.ConvTranspose1d(48, 32, 4, bias=False), (2, 48, 11)),
        "Conv-transposed": (nn.ConvTranspose2d(48, 600, 3, stride=2, groups=2), IMAGES),
        "Embedding": (nn.Embedding(100, 48), (4, 7)),
        "Embedding-padded": (nn.Embedding(100, 48, padding_idx=3), (4, 7)),
        "BatchNorm": (nn.BatchNorm2d(48), IMAGES),
        "LayerNorm": (nn.LayerNorm([3, 48]), SEQUENCES),
        "RmsNorm": (nn.RMSNorm(48), SEQUENCES),
        "GroupNorm": (nn.GroupNorm(4, 48), IMAGES),
        "Lstm": (nn.LSTM(48, 128, 2, bidirectional=True), SEQUENCES),
        "Lstm-unbiased": (nn.LSTM(48, 32, bias=False, batch_first=True), SEQUENCES),
        "Gru": (nn.GRU(48, 128, 2, bidirectional=True, dropout=0.5), SEQUENCES),
        "MultiheadAttention": (nn.MultiheadAttention(48, 4, dropout=0.5), SEQUENCES),
        "MultiheadAttention-unbiased": (
            nn.MultiheadAttention(48, 2, bias=False, batch_first=True),
            SEQUENCES,
        ),
        "Dropout": (nn.Dropout(0.5), SEQUENCES),
    }


def prepare(folder: Path) -> None:
    """Each module's state is moved off its initial values, so that none can be left unloaded."""
    for name, (module, shape) in modules().items():
        for x in module.state_dict().values():
            x += 0.1 * torch.rand_like(x) if x.is_floating_point() else 7
        x = torch.randint(100, shape) if name.startswith("Embedding") else torch.randn(shape)
        save_file(module.state_dict(), folder / f"{name}.theirs.safetensors")
        save_file({"x": x}, folder / f"{name}.inputs.safetensors")


def has_distribution_of(ours: Tensor, theirs: Tensor) -> bool:
    """Constants must be equal. Otherwise the two samples' distributions are within the
    Dvoretzky-Kiefer-Wolfowitz bound of each other, and so is the share of each beyond the other."""
    if len(theirs.unique()) == 1:
        return torch.equal(ours, theirs)
    if not torch.equal(ours == 0, theirs == 0):
        return False
    a, b = ours.flatten().sort().values, theirs.flatten().sort().values
    ranks = torch.arange(1, len(a) + 1)
    distance = (torch.searchsorted(b, a, right=True) - ranks).abs().max() / len(a)
    # The chance that the k largest of all come from one sample is about 2^-k.
    beyond = max((x.abs() > y.abs().max()).sum() for x, y in ((a, b), (b, a)))
    allowed = math.sqrt(math.log(2 / FALSE_ALARM) / len(a))
    return bool(distance <= allowed and beyond <= -math.log2(FALSE_ALARM))


def faults(folder: Path, index: Path) -> Iterator[str]:
    cases = modules()
    for kind in re.findall(r"\b(\w+)Builder\b", index.read_text()):
        if not any(name.partition("-")[0] == kind for name in cases):
            yield f"nn::{kind} has no case"
    for name, (module, _) in cases.items():
        initial, theirs, ours, inputs, results = (
            load_file(folder / f"{name}.{part}.safetensors")
            for part in ("initial", "theirs", "ours", "inputs", "results")
        )
        drawn = {key: x.clone() for key, x in module.state_dict().items()}
        module.load_state_dict(initial, strict=True)
        module.load_state_dict(ours, strict=True)
        for key, x in drawn.items():
            if not has_distribution_of(initial[key], x):
                yield f"{name}: {key} starts with another distribution"
            if ours[key].dtype != x.dtype or not torch.equal(ours[key], theirs[key]):
                yield f"{name}: {key} has changed on its way there and back"
        y = module.eval()(*[inputs["x"]] * (3 if name.startswith("Multihead") else 1))
        y = y[0] if isinstance(y, tuple) else y
        if (
            y.shape != results["y"].shape
            or not (y - results["y"]).abs().max() <= 1e-5 * y.abs().max()
        ):
            yield f"{name}: with the same state, the result differs"
    print(f"{len(cases)} modules: state_dict both ways, results and initial distributions compared")
