"""Fetches or exports real ONNX models, and stores inputs for each with ONNX Runtime's answers.

Usage: exports.py FOLDER [MODEL...]

FOLDER holds the unpacked silero-vad package. It receives NAME.onnx, and for each set of inputs
NAME.K.inputs.safetensors and NAME.K.expected.safetensors. A model that PyTorch exports has two
names, MODEL-script and MODEL-dynamo, one for each exporter. A file that exists is not made again.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

Arrays = dict[str, np.ndarray]
Axes = dict[str, dict[int, str]]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def tokens(limit: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(shape).integers(1, limit, shape)


def padding_mask(batch: int, length: int) -> np.ndarray:
    """Each row is a little shorter than the one before."""
    return (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)


def store_answers(path: Path, trials: list[Arrays]) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, its 8-bit sums saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    for index, inputs in enumerate(trials):
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        save_file(inputs, path.with_suffix(f".{index}.inputs.safetensors"))
        save_file(outputs, path.with_suffix(f".{index}.expected.safetensors"))


def publish(source: str | Path, path: Path, trials: list[Arrays]) -> None:
    if not path.exists():
        shutil.copyfile(source, path)
    store_answers(path, trials)


class Call(torch.nn.Module):
    """A model, called with plain tensors by `function`."""

    def __init__(self, model: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(self.model, *inputs)


def export(model: Call, stem: Path, trials: list[Arrays], axes: Axes, outputs: list[str]) -> None:
    """Traces the last trial, whose dynamic axes must be longer than 1."""
    names = list(trials[-1])
    example = tuple(torch.from_numpy(array) for array in trials[-1].values())
    shapes = (tuple(axes[name] for name in names),)
    exporters: dict[str, dict[str, Any]] = {
        "script": {"dynamo": False, "dynamic_axes": axes, "opset_version": 17},
        "dynamo": {"dynamic_shapes": shapes, "external_data": False, "verbose": False},
    }
    for exporter, options in exporters.items():
        path = stem.with_name(f"{stem.name}-{exporter}.onnx")
        if not path.exists():
            torch.onnx.export(
                model.eval(), example, path, input_names=names, output_names=outputs, **options
            )
        store_answers(path, trials)


def minilm(folder: Path) -> None:
    trials = [
        {
            "input_ids": tokens(30000, *shape),
            "attention_mask": padding_mask(*shape),
            "token_type_ids": np.zeros(shape, np.int64),
        }
        for shape in [(1, 128), (8, 128), (3, 17)]
    ]
    for name, file in {"minilm": "model", "minilm-int8": "model_quantized"}.items():
        source = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
        publish(source, folder / f"{name}.onnx", trials)


def piper(folder: Path) -> None:
    """Both noise scales are zero, so that the speech does not depend on the random generator."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    trials = [
        {
            "input": tokens(120, batch, length),
            "input_lengths": padding_mask(batch, length).sum(1),
            "scales": np.array([0, 1, 0], np.float32),
        }
        for batch, length in [(1, 101), (2, 23)]
    ]
    publish(hf_hub_download("rhasspy/piper-voices", voice), folder / "piper.onnx", trials)


def kokoro(folder: Path) -> None:
    """The model takes the phase of spectral bins that hold only rounding noise, so ONNX Runtime's
    own waveform changes by half with its optimisation level. `kokoro-no-phase` has the bins' real
    parts in its place, and can be compared sample by sample."""
    trials = [
        {
            "input_ids": np.pad(tokens(150, 1, length), [(0, 0), (1, 1)]),
            "style": 0.1 * normal(1, 256),
            "speed": np.array([speed], np.float32),
        }
        for length, speed in [(6, 1.0), (15, 1.3)]
    ]
    source = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    publish(source, folder / "kokoro.onnx", trials)
    path = folder / "kokoro-no-phase.onnx"
    if not path.exists():
        model = onnx.load(source)
        nodes = model.graph.node
        angle = next(node for node in nodes if node.op_type == "Atan")
        ratio = next(node for node in nodes if node.output == angle.input)
        phase = next(node for node in nodes if node.input[2:] == angle.output[:])
        phase.CopyFrom(onnx.helper.make_node("Identity", ratio.input[1:], phase.output))
        onnx.save(model, path)
    store_answers(path, trials)


def silero(folder: Path) -> None:
    trials = [
        {
            "input": 0.1 * normal(batch, samples),
            "state": 0.3 * normal(2, batch, 128),
            "sr": np.array(rate),
        }
        for batch, samples, rate in [(1, 576, 16000), (5, 576, 16000), (2, 288, 8000)]
    ]
    publish(folder / "silero_vad/data/silero_vad.onnx", folder / "silero.onnx", trials)


def classifier(model: Call, stem: Path) -> None:
    trials = [{"images": normal(batch, 3, 224, 224)} for batch in (1, 3)]
    export(model, stem, trials, {"images": {0: "batch"}}, ["logits"])


def resnet18(folder: Path) -> None:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    classifier(Call(model, lambda model, images: model(images)), folder / "resnet18")


def mobilenetv2(folder: Path) -> None:
    model = timm.create_model("hf_hub:timm/mobilenetv2_100.ra_in1k", pretrained=True)
    classifier(Call(model, lambda model, images: model(images)), folder / "mobilenetv2")


def vit(folder: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    classifier(Call(model, lambda model, images: model(images).logits), folder / "vit")


def detr(folder: Path) -> None:
    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", use_pretrained_backbone=False
    )
    trials = [{"images": normal(*shape)} for shape in [(1, 3, 320, 416), (2, 3, 160, 128)]]
    export(
        Call(model, lambda model, images: model(images).to_tuple()[:2]),
        folder / "detr",
        trials,
        {"images": {0: "batch", 2: "height", 3: "width"}},
        ["logits", "boxes"],
    )


def causal_mask(length: Any, kept: torch.Tensor) -> torch.Tensor:
    """The additive mask of `length` new tokens, which the tracer cannot take from transformers."""
    keys = torch.arange(kept.shape[1])
    visible = (keys <= keys[-length:, None]) & kept[:, None, None, :].bool()
    return torch.where(visible, 0.0, torch.finfo(torch.float32).min)


def whisper(folder: Path) -> None:
    def decode(model: Any, ids: torch.Tensor, audio: torch.Tensor) -> torch.Tensor:
        mask = causal_mask(ids.shape[1], torch.ones_like(ids))
        states = model.model.decoder(ids, mask, audio, use_cache=False)
        return model.proj_out(states.last_hidden_state)

    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    export(
        Call(model.model.encoder, lambda model, features: model(features).last_hidden_state),
        folder / "whisper-encoder",
        [{"features": 0.5 * normal(batch, 80, 3000)} for batch in (1, 2)],
        {"features": {0: "batch"}},
        ["audio"],
    )
    export(
        Call(model, decode),
        folder / "whisper-decoder",
        [{"ids": tokens(50000, n, t), "audio": normal(n, 1500, 384)} for n, t in [(1, 1), (2, 5)]],
        {"ids": {0: "batch", 1: "length"}, "audio": {0: "batch"}},
        ["logits"],
    )


def gpt2(folder: Path) -> None:
    def step(model: Any, ids: torch.Tensor, kept: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        positions = (kept.cumsum(1) - 1)[:, -ids.shape[1] :]
        mask = causal_mask(ids.shape[1], kept)
        result = model(ids, past_key_values=cache, attention_mask=mask, position_ids=positions)
        return result.logits, *(part for pair in cache.to_legacy_cache() for part in pair)

    parts = [f"{layer}.{role}" for layer in range(6) for role in ("key", "value")]
    trials = [
        {
            "ids": tokens(50000, batch, length),
            "mask": np.ones((batch, past + length), np.int64),
            **{f"past.{part}": normal(batch, 12, past, 64) + 0.1 * len(part) for part in parts},
        }
        for batch, length, past in [(1, 1, 127), (1, 9, 0), (2, 3, 5)]
    ]
    axes = {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "total"}}
    export(
        Call(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), step),
        folder / "gpt2",
        trials,
        axes | {f"past.{part}": {0: "batch", 2: "past"} for part in parts},
        ["logits", *(f"present.{part}" for part in parts)],
    )


def main() -> None:
    folder = Path(sys.argv[1])
    for model in [minilm, piper, kokoro, silero, resnet18, mobilenetv2, vit, detr, whisper, gpt2]:
        if not sys.argv[2:] or model.__name__ in sys.argv[2:]:
            print(f"Preparing the ONNX files of {model.__name__}", flush=True)
            with torch.no_grad():
                model(folder)


if __name__ == "__main__":
    main()
