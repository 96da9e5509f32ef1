"""The models that are trained, and their steps in PyTorch: forward, backward and fused Adam.

The variants: `eager`, with PyTorch's own modules; `channels-last`; and `lean`, an encoder layer
without the copies that MultiheadAttention makes of a batch-first input. With `+in-use` or `+held`,
the result is that peak of memory.
"""

import ctypes
import gc
import json
import os
import re
import tempfile
from collections.abc import Callable
from itertools import accumulate, cycle, pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from cases import Case
from graphs import Arrays
from networks import Tensors
from torch import Tensor, nn

WIDTH, HEADS, HIDDEN, LAYERS, CLASSES = 384, 12, 1536, 6, 10


class LeanLayer(nn.TransformerEncoderLayer):
    def forward(self, x: Tensor, *_: object, **__: object) -> Tensor:
        attention = self.self_attn
        joined = F.linear(x, attention.in_proj_weight, attention.in_proj_bias)
        heads = (part.transpose(1, 2) for part in joined.unflatten(-1, (3, HEADS, -1)).unbind(2))
        mixed = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.norm1(x + attention.out_proj(mixed))
        return self.norm2(x + self.linear2(F.gelu(self.linear1(x))))


class Encoder(nn.Module):
    """MiniLM's layers, and a classifier of the mean token."""

    def __init__(self, kind: type[nn.TransformerEncoderLayer]) -> None:
        super().__init__()
        layers = [kind(WIDTH, HEADS, HIDDEN, 0, "gelu", batch_first=True) for _ in range(LAYERS)]
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(WIDTH, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x).mean(1))


def model_of(case: Case, variant: str) -> nn.Module:
    if case.kind == "train-resnet":
        import torchvision

        return torchvision.models.resnet18()
    if case.kind == "train-encoder":
        return Encoder(LeanLayer if variant == "lean" else nn.TransformerEncoderLayer)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(case.sizes[1:]):
        activation = nn.Tanh() if case.kind == "train-policy" else nn.ReLU(inplace=True)
        layers += [nn.Linear(inputs, outputs), activation]
    return nn.Sequential(*layers[:-1])


def inputs_and_weights(case: Case) -> tuple[Arrays, Arrays]:
    """The steps take two sets of labels in turn. With one, the loss would go to zero, and the
    gradients would be subnormal."""
    torch.manual_seed(0)
    shape, classes = {
        "train-resnet": (case.sizes, 1000),
        "train-encoder": ((*case.sizes, WIDTH), CLASSES),
    }.get(case.kind, (case.sizes[:2], case.sizes[-1]))
    x, labels = torch.randn(shape), torch.randint(classes, (2, shape[0]))
    weights = {name: w.numpy() for name, w in model_of(case, "eager").state_dict().items()}
    return {"x": x.numpy(), "labels": labels.numpy()}, weights


def stepper(case: Case, variant: str, inputs: Tensors, weights: Tensors) -> Callable[[], Tensor]:
    """Each call takes a step, and gives its loss."""
    model, x, labels = model_of(case, variant), inputs["x"].clone(), cycle(inputs["labels"].clone())
    model.load_state_dict(weights)
    if variant == "channels-last":
        model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step() -> Tensor:
        loss = F.cross_entropy(model(x), next(labels))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def bytes_in_use(make: Callable[[], Callable[[], Tensor]]) -> int:
    """The most that PyTorch's allocator holds at once, while the model is made and takes three
    steps."""
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or it announces its start and its end
    with torch.profiler.profile(profile_memory=True) as profile:
        step = make()
        for _ in range(3):
            step()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        profile.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
    changes = sorted((e for e in events if e["name"] == "[memory]"), key=lambda event: event["ts"])
    return max(accumulate(event["args"]["Bytes"] for event in changes))


def bytes_held(make: Callable[[], Callable[[], Tensor]]) -> int:
    """By how much the same raises resident memory, with what `malloc` keeps. A step of another
    model comes first, so that loading code and starting threads do not count."""

    def resident(field: str) -> int:
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])

    make()()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # which resets VmHWM
    before, step = resident("VmRSS"), make()
    for _ in range(3):
        step()
    return resident("VmHWM") - before


PEAKS = {"in-use": bytes_in_use, "held": bytes_held}
