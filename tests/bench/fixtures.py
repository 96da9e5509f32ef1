"""Makes each case's folder, once: `inputs.safetensors`, `weights.safetensors` and the models."""

import hashlib
import multiprocessing
import shutil
from pathlib import Path

import graphs
import networks
import numpy as np
import torch
from cases import Case
from graphs import Arrays
from safetensors.numpy import load_file, save_file

CHECKPOINTS = {
    "resnet": "timm/resnet18.a1_in1k",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2": "distilbert/distilgpt2",
}


def inputs_and_weights(case: Case) -> tuple[Arrays, Arrays]:
    generator = np.random.default_rng(0)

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
        case "lstm", (_, _, width):
            weights = affine(4 * width, width, suffix="_ih_l0")
            return {"x": normal(*case.sizes)}, weights | affine(4 * width, width, suffix="_hh_l0")
        case "mlp", _:
            weights = affine(256, 64, prefix="0.") | affine(256, 256, prefix="1.")
            return {"x": normal(*case.sizes)}, weights | affine(8, 256, prefix="2.")
        case "layer-norm", (_, width):
            return {"x": normal(*case.sizes)}, affine(width)
        case "add", sizes:
            return {"x": normal(*sizes), "y": normal(*sizes)}, {}
        case "minilm", sizes:
            return {"x": generator.integers(1000, 30000, sizes)}, {}
        case "gpt2", (cached,):
            text = generator.integers(0, 50000, cached + 1)
            return {"text": text, "x": text[-1:]}, {}
        case "loader", _:
            return {"x": normal(48, 3, 224, 224)}, {}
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


def write(case: Case, folder: Path, for_peers: bool) -> None:
    torch.set_grad_enabled(False)
    inputs, weights = inputs_and_weights(case)
    path = folder / "weights.safetensors"
    if case.kind in CHECKPOINTS:
        from huggingface_hub import hf_hub_download

        path.symlink_to(hf_hub_download(CHECKPOINTS[case.kind], "model.safetensors"))
        weights = load_file(path)
    else:
        save_file(weights, path)
    if case.kind == "gpt2":
        inputs |= networks.gpt2_past(weights, inputs["text"])
    if case.kind in ("resnet", "mobilenet"):
        export_image_model(case, folder, inputs["x"])
    elif for_peers:
        graphs.write(case, folder, inputs, weights)
    save_file(inputs, folder / "inputs.safetensors")


def folder_of(case: Case, build: Path, for_peers: bool) -> Path:
    makers = ("fixtures.py", "graphs.py", "networks.py", "cases.py")
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in makers)
    stamp = hashlib.sha256(sources).hexdigest()
    folder = build / ("cases" if for_peers else "cases-alone") / str(case)
    done = folder / "stamp"
    if not (
        done.exists() and done.read_text() == stamp and (folder / "weights.safetensors").exists()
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
