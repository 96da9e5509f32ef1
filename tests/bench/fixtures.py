"""Makes each case's folder, once: `inputs.safetensors`, `weights.safetensors` and the models.
A case in narrow weights also gets `reference.npy`, its result in f32."""

import hashlib
import multiprocessing
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics

import exported
import graphs
import networks
import numpy as np
import pytorch
import quantized
import torch
import training
from cases import TRAINING, Case
from contestants import contestants
from graphs import Arrays
from safetensors.numpy import load_file, save_file

CHECKPOINTS = {
    "resnet": "timm/resnet18.a1_in1k",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
ROOT = Path(__file__).resolve().parents[2]
MAKERS = ("exported", "fixtures", "graphs", "networks", "quantized", "training")


def tokens(case: Case, seed: int, rows: int, length: int) -> np.ndarray:
    """English from Python's own manual. On random tokens, errors are several times those in use."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(CHECKPOINTS[case.kind], "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    words = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics[name] for name in sorted(topics)))
    starts = np.random.default_rng(seed).integers(0, len(words) - length, rows)
    return np.array([tokenizer.encode(" ".join(words[at : at + length])).ids for at in starts])


def inputs_and_weights(case: Case, seed: int = 0) -> tuple[Arrays, Arrays]:
    generator = np.random.default_rng(seed)

    def normal(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32)

    def affine(outputs: int, *rest: int, prefix: str = "", suffix: str = "") -> Arrays:
        weight = normal(outputs, *rest) / np.float32(np.sqrt(np.prod(rest)))
        return {f"{prefix}weight{suffix}": weight, f"{prefix}bias{suffix}": normal(outputs) / 4}

    match case.kind, case.sizes:
        case "matmul", (m, k, n):
            return {"x": normal(m, k), "y": normal(k, n)}, {}
        case "linear", (m, k, n):
            return {"x": normal(m, k)}, affine(n, k)
        case "conv", (batch, channels, height, width, outputs, kernel, _, _, groups):
            weights = affine(outputs, channels // groups, kernel, kernel)
            return {"x": normal(batch, channels, height, width)}, weights
        case "lstm", (_, batch, width):
            # The timed states are zeros. Those for calibration must span the range of later ones.
            first = np.linspace(-1, 1, batch * width, dtype=np.float32) * (seed > 0)
            states = {name: first.reshape(1, batch, width).copy() for name in ("hidden", "cell")}
            weights = affine(4 * width, width, suffix="_ih_l0")
            weights |= affine(4 * width, width, suffix="_hh_l0")
            return {"x": normal(*case.sizes)} | states, weights
        case "mlp", _:
            weights = affine(256, 64, prefix="0.") | affine(256, 256, prefix="1.")
            return {"x": normal(*case.sizes)}, weights | affine(8, 256, prefix="2.")
        case "layer-norm", (_, width):
            return {"x": normal(*case.sizes)}, affine(width)
        case (("add" | "all-reduce"), sizes):
            return {"x": normal(*sizes), "y": normal(*sizes)}, {}
        case (("sum-permuted" | "sum-broadcast"), _):
            # Small integers, whose sum is the same in any order.
            return {"x": generator.integers(-3, 4, case.stored_shape).astype(np.float32)}, {}
        case "gather", (*shape, _, _, axis):
            indices = generator.integers(0, shape[axis - 1], case.stored_shape)
            return {"x": normal(*shape), "indices": indices}, {}
        case (("index-copy" | "index-add"), (rows, width, count)):
            # With threads, PyTorch does not say which of two copies to one row wins.
            indices = generator.choice(rows, count, replace=case.kind == "index-add")
            return {"x": normal(rows, width), "indices": indices, "y": normal(count, width)}, {}
        case kind, _ if kind in TRAINING:
            return training.inputs_and_weights(case)
        case "minilm", sizes:
            return {"x": tokens(case, seed, *sizes)}, {}
        case "gpt2", (cached,):
            text = tokens(case, seed, 1, cached + 1)[0]
            return {"text": text, "x": text[-1:]}, {}
        case "smollm2", (sequences, cached, count):
            return {"text": tokens(case, seed, sequences, cached + count)}, {}
        case "loader", _:
            return {"x": normal(48, 3, 224, 224)}, {}
        case "graph-step", _:
            return {}, {}
        case "random", _:
            return {}, {}
    return {"x": normal(*case.sizes)}, {}


def export_image_model(case: Case, folder: Path, x: np.ndarray) -> None:
    """MobileNetV2 has random weights, with real batch-norm statistics to keep activations alive."""
    import torchvision
    from safetensors.torch import load_model, save_model

    torch.manual_seed(0)
    path = str(folder / "weights.safetensors")
    if case.kind == "resnet":
        model = torchvision.models.resnet18()
        load_model(model, path)
    else:
        model = torchvision.models.mobilenet_v2()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
                torch.nn.init.normal_(module.bias, 1, 0.5)
        model(torch.randn(8, 3, 96, 96))
        save_model(model, path)
    images = (torch.from_numpy(x),)
    torch.jit.trace(model.eval(), images, check_trace=False).save(folder / "traced.pt")
    torch.onnx.export(model, images, folder / "plain.onnx", input_names=["x"], dynamo=False)


def link_gguf(case: Case, folder: Path) -> None:
    file_type = "q8_0" if case.precision == "int8" else case.precision
    path = ROOT / f"build/models/{case.kind}-{file_type}.gguf"
    source = CHECKPOINTS[case.kind]
    with tempfile.TemporaryDirectory() as copy:
        if case.kind == "gpt2" and not path.exists():
            # The converter fails on the attention masks in this old checkpoint. Saving drops them.
            from transformers import AutoModelForCausalLM, AutoTokenizer

            for loader in (AutoModelForCausalLM, AutoTokenizer):
                loader.from_pretrained(source).save_pretrained(copy)
            source = copy
        command = [str(ROOT / "tests/scripts/gguf.sh"), case.kind, source, file_type]
        subprocess.run(command, check=True)
    (folder / "model.gguf").symlink_to(path.resolve())


def write_narrow(case: Case, folder: Path, inputs: Arrays) -> None:
    if "llama.cpp" in contestants(case)[0]:
        link_gguf(case, folder)
    if case.kind == "smollm2":
        reference = networks.llama(folder / "model.gguf", torch.from_numpy(inputs["text"]))
    else:
        reference = pytorch.prepare(replace(case, precision="f32"), "eager", folder)()
    np.save(folder / "reference.npy", reference.numpy())
    if case.precision == "int8":
        samples = [inputs_and_weights(case, seed)[0] for seed in range(1, 9)]
        quantized.write(case, folder, samples)


def write(case: Case, folder: Path, for_peers: bool) -> None:
    os.dup2(2, 1)  # The tools' progress stays out of the tables.
    torch.set_grad_enabled(False)
    if case.is_onnx:
        exported.write(case, folder)
        return
    inputs, weights = inputs_and_weights(case)
    path = folder / "weights.safetensors"
    if case.kind in CHECKPOINTS and case.kind != "smollm2":
        from huggingface_hub import hf_hub_download

        path.symlink_to(hf_hub_download(CHECKPOINTS[case.kind], "model.safetensors"))
        weights = load_file(path)
    else:
        save_file(weights, path)
    if case.kind == "gpt2":
        inputs |= networks.gpt2_past(weights, inputs["text"])
    if case.kind in ("resnet", "mobilenet"):
        export_image_model(case, folder, inputs["x"])
    elif for_peers and case.kind != "smollm2":
        graphs.write(case, folder, inputs, weights)
    save_file(inputs, folder / "inputs.safetensors")
    if case.precision != "f32":
        write_narrow(case, folder, inputs)


def folder_of(case: Case, build: Path, for_peers: bool) -> Path:
    sources = b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in MAKERS)
    variants = repr(contestants(case) if for_peers else None).encode()
    stamp = hashlib.sha256(sources + variants).hexdigest()
    folder = build / ("cases" if for_peers else "cases-alone") / str(case)
    done = folder / "stamp"
    # A link may have lost its file.
    if not (
        done.exists() and done.read_text() == stamp and all(map(Path.exists, folder.iterdir()))
    ):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        # In a child, because this process must start no threads: PyTorch's servers are its forks.
        child = multiprocessing.get_context("fork").Process(
            target=write, args=(case, folder, for_peers)
        )
        child.start()
        child.join()
        if child.exitcode != 0:
            raise SystemExit(f"cannot prepare {case}")
        done.write_text(stamp)
    return folder
