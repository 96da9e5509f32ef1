"""The folders of the `onnx-*` rows, from the files of tests/reference/models/exports.py.

Beside `model.onnx` is `dimensions.txt`, with the size that the inputs give each named axis. Where a
model has a hand-written port, the folder also has its weights, and its input under the name `x`.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from cases import Case
from graphs import Arrays
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "build/models"

# Each kind's model in exports.py, its file in f32, and its file in int8. Those with unsigned
# activations are chosen because ONNX Runtime is up to 2.7 times slower on the signed ones.
FILES = {
    "onnx-resnet": ("resnet18", "resnet18-dynamo", "resnet18-u8"),
    "onnx-mobilenet": ("mobilenetv2", "mobilenetv2-dynamo", "mobilenetv2-u8"),
    "onnx-minilm": ("minilm", "minilm", "minilm-int8"),
    "onnx-vit": ("vit", "vit-dynamo", ""),
    "onnx-whisper": ("whisper", "whisper-encoder-dynamo", ""),
    "onnx-piper": ("piper", "piper", ""),
    "onnx-silero": ("silero", "silero", ""),
}


def write_dimensions(folder: Path, inputs: Arrays) -> None:
    sizes = {
        axis.dim_param: size
        for port in onnx.load(folder / "model.onnx").graph.input
        for axis, size in zip(port.type.tensor_type.shape.dim, inputs[port.name].shape, strict=True)
        if axis.dim_param
    }
    lines = (f"{size} {name}\n" for name, size in sizes.items())
    (folder / "dimensions.txt").write_text("".join(lines))


def prepare_port(kind: str, path: Path, inputs: Arrays) -> None:
    """Puts the file's weights at `path` as the port reads them, and adds to `inputs`."""
    from huggingface_hub import hf_hub_download

    match kind:
        case "onnx-resnet":
            path.symlink_to(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
            inputs["x"] = inputs["images"]
        case "onnx-mobilenet":
            import timm
            import torchvision

            # The port has torchvision's names, whose order is timm's.
            model = timm.create_model("hf_hub:timm/mobilenetv2_100.ra_in1k", pretrained=True)
            names = torchvision.models.mobilenet_v2().state_dict()
            weights = (tensor.numpy() for tensor in model.state_dict().values())
            save_file(dict(zip(names, weights, strict=True)), path)
            inputs["x"] = inputs["images"]
        case "onnx-minilm":
            source = "sentence-transformers/all-MiniLM-L6-v2"
            path.symlink_to(hf_hub_download(source, "model.safetensors"))
            inputs["x"] = inputs["input_ids"]
        case "onnx-silero":
            path.symlink_to(MODELS / "silero_vad/data/silero_vad_16k.safetensors")
            # The port starts a recording: with no state, and silence before the chunk.
            inputs["state"][:], inputs["input"][:, :64] = 0, 0
            inputs["x"] = inputs["input"][0, 64:]


def write(case: Case, folder: Path) -> None:
    model, plain, quantized = FILES[case.kind]
    name = quantized if case.precision == "int8" else plain
    if not (MODELS / f"{name}.0.expected.safetensors").exists():
        subprocess.run(["make", "-C", ROOT, "silero-vad"], check=True)
        script = ROOT / "tests/reference/models/exports.py"
        subprocess.run([sys.executable, script, MODELS, model], check=True)
    (folder / "model.onnx").symlink_to(MODELS / f"{name}.onnx")
    inputs = load_file(MODELS / f"{plain}.0.inputs.safetensors")
    write_dimensions(folder, inputs)
    prepare_port(case.kind, folder / "weights.safetensors", inputs)
    save_file(inputs, folder / "inputs.safetensors")
    if case.precision == "int8":
        (reference,) = load_file(MODELS / f"{plain}.0.expected.safetensors").values()
        np.save(folder / "reference.npy", reference)
