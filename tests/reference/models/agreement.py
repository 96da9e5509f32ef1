"""Runs `tenlane-model` on the files of exports.py, and compares every output with ONNX Runtime's.

Usage: agreement.py TENLANE_MODEL FOLDER [NAME...]
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from answers import Arrays, answers
from safetensors.numpy import load_file

EXPORTED = ["resnet18", "mobilenetv2", "vit", "detr", "whisper-encoder", "whisper-decoder", "gpt2"]
PLAIN = ["minilm", "silero", "piper", "kokoro-no-phase"]
PLAIN += [f"{model}-{exporter}" for model in EXPORTED for exporter in ("script", "dynamo")]
# Each file that amplifies one flipped rounding, and the file that shows by how much. Of the static
# int8 forms, ONNX Runtime's optimisations change the arithmetic of only the unsigned one.
QUANTIZED = {"minilm-int8": "minilm-int8"}
QUANTIZED |= {f"{m}-{form}": f"{m}-u8" for m in EXPORTED[:2] for form in ("int8", "u8", "qop")}
YARDSTICKS = QUANTIZED | {"kokoro": "kokoro-real-edges"}
NAMES = [*PLAIN, *YARDSTICKS]

# The largest difference, as a share of the output's largest element. Some models amplify rounding:
# Kokoro's source of sines sums a phase over the whole utterance.
TOLERANCE = 5e-5
TOLERANCES = {"piper": 1e-3, "detr": 1e-3, "whisper-encoder": 1e-3, "kokoro": 2e-2}
# On a yardstick, ONNX Runtime differs from itself once its optimisations are off. We may differ
# from it by this many times as much.
SELF_DIFFERENCES = 2

Measure = Callable[[np.ndarray, np.ndarray], float]


def peak_error(result: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(result - expected).max() / np.abs(expected).max())


def rms_error(result: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def spectral_error(result: np.ndarray, expected: np.ndarray) -> float:
    """That of the magnitudes of two waveforms' STFTs, which ignores phase."""

    def magnitudes(wave: np.ndarray) -> np.ndarray:
        frames = np.lib.stride_tricks.sliding_window_view(wave.ravel(), 1024)[::256]
        return np.abs(np.fft.rfft(frames * np.hanning(1024)))

    return rms_error(magnitudes(result), magnitudes(expected))


def worst(measure: Measure, results: list[Arrays], expected: list[Arrays]) -> float:
    """Over all outputs of all trials. It is NaN if any is."""

    def layout(outputs: Arrays) -> dict[str, str]:
        return {name: f"{x.dtype}{x.shape}" for name, x in outputs.items()}

    errors = []
    for ours, theirs in zip(results, expected, strict=True):
        if layout(ours) != layout(theirs):
            raise ValueError(f"the outputs are {layout(ours)}, and not {layout(theirs)}")
        errors += [measure(ours[name], theirs[name]) for name in theirs]
    return float(np.max(errors))


def run(command: str, model: Path, inputs: Path) -> Arrays:
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder) / "outputs.safetensors"
        subprocess.run(
            [command, "run", model, "--inputs", inputs, "--outputs", outputs], check=True
        )
        return load_file(outputs)


def compare(command: str, folder: Path, name: str) -> tuple[int, str, float, float]:
    """Gives the number of trials, the measure's name, the error and its limit."""
    model, trials = folder / f"{name}.onnx", sorted(folder.glob(f"{name}.?.inputs.safetensors"))
    if len(trials) < 2:
        raise ValueError(f"exports.py has not stored its inputs in {folder}")
    expected = [load_file(folder / path.name.replace(".inputs.", ".expected.")) for path in trials]
    results = [run(command, model, path) for path in trials]
    measure: Measure
    if name in PLAIN:
        limits = (limit for start, limit in TOLERANCES.items() if name.startswith(start))
        measure, limit = peak_error, next(limits, TOLERANCE)
    else:
        measure = rms_error if name in QUANTIZED else spectral_error
        inputs = [load_file(path) for path in trials]
        both = (answers(folder / f"{YARDSTICKS[name]}.onnx", inputs, on) for on in (False, True))
        limit = SELF_DIFFERENCES * worst(measure, *both)
    return len(trials), measure.__name__, worst(measure, results, expected), limit


def main() -> None:
    command, folder, *names = sys.argv[1:]
    if unknown := set(names) - set(NAMES):
        raise SystemExit(f"No model is named {min(unknown)!r}. Try: {' '.join(NAMES)}")
    failed = []
    for name in names or NAMES:
        try:
            trials, measure, error, limit = compare(command, Path(folder), name)
            agrees = error <= limit
            outcome = f"{trials} shapes, {measure} {error:.2g}, limit {limit:.2g}"
        except (ValueError, subprocess.CalledProcessError) as problem:
            agrees, outcome = False, str(problem)
        print(f"{'ok' if agrees else 'FAILED':6} {name:23} {outcome}", flush=True)
        if not agrees:
            failed.append(name)
    if failed:
        raise SystemExit(f"These differ from ONNX Runtime: {' '.join(failed)}")


if __name__ == "__main__":
    main()
