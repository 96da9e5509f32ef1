"""Fetches or exports real ONNX models, and stores inputs for each with ONNX Runtime's answers.

Usage: exports.py FOLDER [MODEL...]

FOLDER holds the unpacked silero-vad package. It receives NAME.onnx, and for each set of inputs
NAME.K.inputs.safetensors and NAME.K.expected.safetensors. A model that PyTorch exports has two
names, MODEL-script and MODEL-dynamo, one for each exporter. A file that exists is not made again.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import timm
import torch
import transformers
from answers import Arrays, answers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from safetensors.numpy import save_file

Axes = dict[str, dict[int, str]]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def tokens(limit: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(shape).integers(1, limit, shape)


def padding_mask(batch: int, length: int) -> np.ndarray:
    """Each row is a little shorter than the one before."""
    return (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)


def store_answers(path: Path, trials: list[Arrays], twin: Path | None = None) -> None:
    """If there is a `twin`, that is the file that ONNX Runtime runs."""
    results = answers(twin or path, trials)
    for index, (inputs, outputs) in enumerate(zip(trials, results, strict=True)):
        save_file(inputs, path.with_suffix(f".{index}.inputs.safetensors"))
        save_file(outputs, path.with_suffix(f".{index}.expected.safetensors"))


def publish(source: str | Path, path: Path, trials: list[Arrays], twin: Path | None = None) -> None:
    if not path.exists():
        shutil.copyfile(source, path)
    store_answers(path, trials, twin)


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


def replace_phase(graph: onnx.GraphProto) -> None:
    """Puts the real part of each bin in place of its phase."""
    angle = next(node for node in graph.node if node.op_type == "Atan")
    ratio = next(node for node in graph.node if node.output == angle.input)
    phase = next(node for node in graph.node if node.input[2:] == angle.output[:])
    phase.CopyFrom(onnx.helper.make_node("Identity", ratio.input[1:], phase.output))


def make_edges_real(graph: onnx.GraphProto) -> None:
    """Zeroes the imaginary parts of the first and last of the STFT's 11 bins."""
    place, stft = next((i, node) for i, node in enumerate(graph.node) if node.op_type == "STFT")
    kept = np.ones((11, 2), np.float32)
    kept[[0, -1], 1] = 0
    graph.initializer.append(onnx.numpy_helper.from_array(kept, "kept parts"))
    graph.node.insert(place + 1, onnx.helper.make_node("Mul", ["bins", "kept parts"], stft.output))
    stft.output[0] = "bins"


def kokoro(folder: Path) -> None:
    """The model takes the phase of spectral bins that hold only rounding noise, so ONNX Runtime's
    own waveform changes by half with its optimisation level. `kokoro-no-phase` can be compared
    sample by sample.

    A real signal's first and last bins are real, but ONNX Runtime leaves noise in their imaginary
    parts, whose sign then picks a phase of π or -π. So the published file's answers are those of
    `kokoro-real-edges`, which is the same function in exact arithmetic."""
    trials = [
        {
            "input_ids": np.pad(tokens(150, 1, length), [(0, 0), (1, 1)]),
            "style": 0.1 * normal(1, 256),
            "speed": np.array([speed], np.float32),
        }
        for length, speed in [(6, 1.0), (15, 1.3)]
    ]
    source = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    for name, edit in {"no-phase": replace_phase, "real-edges": make_edges_real}.items():
        if not (path := folder / f"kokoro-{name}.onnx").exists():
            model = onnx.load(source)
            edit(model.graph)
            onnx.save(model, path)
    store_answers(folder / "kokoro-no-phase.onnx", trials)
    publish(source, folder / "kokoro.onnx", trials, folder / "kokoro-real-edges.onnx")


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


def images(*batches: int) -> list[Arrays]:
    return [{"images": normal(batch, 3, 224, 224)} for batch in batches]


def classifier(model: Call, stem: Path) -> None:
    export(model, stem, images(1, 3), {"images": {0: "batch"}}, ["logits"])


def quantize(stem: Path) -> None:
    """Makes a classifier's three static int8 forms: the quantiser's default, unsigned activations
    with a scale for each channel of weights, and QLinear operators."""
    forms: dict[str, dict[str, Any]] = {
        "int8": {},
        "u8": {"activation_type": QuantType.QUInt8, "per_channel": True},
        "qop": {"activation_type": QuantType.QUInt8, "quant_format": QuantFormat.QOperator},
    }
    for form, options in forms.items():
        path = stem.with_name(f"{stem.name}-{form}.onnx")
        if not path.exists():
            reader = SimpleNamespace(get_next=partial(next, iter(images(2, 4)), None))
            quantize_static(f"{stem}-script.onnx", path, reader, **options)
        store_answers(path, images(1, 3))


def resnet18(folder: Path) -> None:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    classifier(Call(model, lambda model, images: model(images)), folder / "resnet18")
    quantize(folder / "resnet18")


def mobilenetv2(folder: Path) -> None:
    model = timm.create_model("hf_hub:timm/mobilenetv2_100.ra_in1k", pretrained=True)
    classifier(Call(model, lambda model, images: model(images)), folder / "mobilenetv2")
    quantize(folder / "mobilenetv2")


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
