"""PyTorch as a contestant, in inference mode unless it trains. server.py describes the protocol.

The variants: `eager`; `channels-last`; `frozen`, traced so that one call runs the whole network;
`optimized`, by torch.jit.optimize_for_inference; and `packed`, with weights prepared for oneDNN.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import graph_step
import networks
import torch
import torch.distributed
import torch.multiprocessing
import torch.nn.functional as F
import training
from cases import TRAINING, Case
from networks import Layer, Tensors
from safetensors.torch import load_file
from torch import Tensor

Work = Callable[[], Tensor]


class Wrapped(torch.nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)


def network(case: Case, variant: str, folder: Path, inputs: Tensors, weights: Tensors) -> Layer:
    packed = variant == "packed"
    match case.kind:
        case "resnet" | "mobilenet":
            model = torch.jit.load(folder / "traced.pt").eval()
            if variant == "channels-last":
                model.to(memory_format=torch.channels_last)
            finish = (
                torch.jit.optimize_for_inference if variant == "optimized" else torch.jit.freeze
            )
            return finish(model)
        case "minilm":
            layer = networks.minilm(weights, case.sizes[0], case.sizes[1], packed)
        case "gpt2":
            layer = networks.gpt2(weights, inputs, case.sizes[0], 1, packed)
        case "linear":
            layer = networks.linear(weights["weight"], weights["bias"], case.sizes[0] * packed)
        case "lstm":
            lstm = torch.nn.LSTM(case.sizes[2], case.sizes[2]).eval()
            lstm.load_state_dict(weights)
            return lambda x: lstm(x)[0]
        case _:
            w0, b0, w1, b1, w2, b2 = (
                weights[f"{n}.{p}"] for n in "012" for p in ("weight", "bias")
            )

            def layer(x: Tensor) -> Tensor:
                return F.linear(F.linear(F.linear(x, w0, b0).tanh_(), w1, b1).tanh_(), w2, b2)

    if variant != "frozen":
        return layer
    return torch.jit.freeze(torch.jit.trace(Wrapped(layer).eval(), inputs["x"], check_trace=False))


def shared_copy(x: Tensor) -> Tensor:
    """As the DataLoader makes its batches. Tensor.share_memory_ is slower."""
    storage = torch.UntypedStorage._new_shared(x.nbytes)
    return torch.empty(0).set_(storage, 0, x.shape).copy_(x)


def loader(images: Tensor, workers: int, batch_size: int, batches: int) -> Work:
    samples = [images[index % len(images)] for index in range(batch_size * batches)]
    epoch = torch.utils.data.DataLoader(
        samples,
        batch_size,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    return lambda: torch.cat([batch.view(-1)[::1024].clone() for batch in epoch])


def queue(x: Tensor, variant: str) -> Work:
    """The tensor is shared once, so each trip sends only its handle."""
    context = torch.multiprocessing.get_context("fork")
    there, back = getattr(context, variant)(), getattr(context, variant)()

    def echo() -> None:
        while True:
            back.put(there.get())

    def round_trip() -> Tensor:
        there.put(x)
        return back.get()

    x.share_memory_()
    context.Process(target=echo, daemon=True).start()
    return round_trip


def all_reduce(x: Tensor, y: Tensor) -> Work:
    """Two ranks of Gloo, which meet through a file and talk over loopback."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"

    def join(folder: str, rank: int) -> None:
        store = f"file://{folder}/store"
        torch.distributed.init_process_group("gloo", store, world_size=2, rank=rank)
        torch.distributed.barrier()

    def be_second(folder: str) -> None:
        join(folder, 1)
        while True:
            torch.distributed.all_reduce(y)

    def add_up() -> Tensor:
        torch.distributed.all_reduce(x)
        return x

    with tempfile.TemporaryDirectory() as folder:
        context = torch.multiprocessing.get_context("fork")
        context.Process(target=be_second, args=(folder,), daemon=True).start()
        join(folder, 0)
    return add_up


def prepare(case: Case, variant: str, folder: Path) -> Work:
    inputs, weights = (
        {name: x.clone() for name, x in load_file(folder / f"{file}.safetensors").items()}
        for file in ("inputs", "weights")
    )
    if case.precision == "bf16":
        weights = {name: weight.bfloat16() for name, weight in weights.items()}
    if case.kind in TRAINING:
        variant, _, peak = variant.partition("+")
        make = partial(training.stepper, case, variant, inputs, weights)
        return (lambda: torch.tensor(training.PEAKS[peak](make))) if peak else make()
    if case.kind == "graph-step":
        return graph_step.stepper(case, variant, folder)
    if case.kind == "random":
        return torch.empty(case.sizes).uniform_
    layout = torch.channels_last if variant == "channels-last" else torch.contiguous_format
    x: Any = inputs["x"].contiguous(memory_format=layout)
    match case.kind:
        case "add":
            return partial(torch.add, x, inputs["y"])
        case "matmul":
            return partial(torch.mm, x, inputs["y"], out=x @ inputs["y"])
        case "conv":
            stride, padding, groups = case.settings
            weight = weights["weight"].contiguous(memory_format=layout)
            return partial(F.conv2d, x, weight, weights["bias"], stride, padding, 1, groups)
        case "sum-permuted":
            return partial(torch.sum, x.permute(case.axes(-2)), case.axes(-1))
        case "sum-broadcast":
            return partial(torch.sum, x.expand(case.view_shape), case.axes(-1))
        case "gather":
            return partial(
                torch.gather, x, *case.axes(-1), inputs["indices"].expand(case.view_shape)
            )
        case "index-copy" if variant == "put":
            return partial(x.index_put_, (inputs["indices"],), inputs["y"])
        case "index-copy":
            return partial(x.index_copy_, 0, inputs["indices"], inputs["y"])
        case "index-add" if variant == "scatter":
            spread = inputs["indices"][:, None].expand_as(inputs["y"])
            return partial(x.scatter_add_, 0, spread, inputs["y"])
        case "index-add":
            return partial(x.index_add_, 0, inputs["indices"], inputs["y"])
        case "softmax":
            return partial(torch.softmax, x, -1)
        case "gelu":
            return partial(F.gelu, x)
        case "layer-norm":
            return partial(torch.layer_norm, x, x.shape[1:], weights["weight"], weights["bias"])
        case "shared-copy":
            return partial(shared_copy, x)
        case "loader":
            return loader(x, *case.settings)
        case "all-reduce":
            return all_reduce(x, inputs["y"])
        case "queue":
            return queue(x, variant)
    return partial(network(case, variant, folder, inputs, weights), x)


def serve(threads: int, case: Case, folder: Path, variant: str, output: Path) -> None:
    torch.set_num_threads(threads)
    trains = case.kind in (*TRAINING, "graph-step")
    torch.set_grad_enabled(trains)
    work = prepare(case, variant, folder)

    def seconds_for(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return time.perf_counter() - start

    with torch.inference_mode(not trains):
        calls = 3 if trains and "+" not in variant else 1
        torch.stack([work() for _ in range(calls)]).float().numpy().tofile(output)
        os.write(1, b"0\n")
        while line := os.read(0, 64):
            untimed, timed = map(int, line.split())
            seconds_for(untimed)
            os.write(1, b"%.9f\n" % seconds_for(timed))
