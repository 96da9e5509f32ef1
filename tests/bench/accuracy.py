"""Whether the contestants' results are right, and close enough to be compared."""

import numpy as np
from cases import Case
from server import Server

# In f32: the largest difference from the reference, as a share of the reference's largest element.
TOLERANCE = 5e-5
# The same for ResNet's losses. Adam's first step follows the sign of each gradient, which rounding
# decides for the smallest: PyTorch's two layouts differ by 3e-5.
TOLERANCES = {"train-resnet": 5e-4}
# These models amplify rounding.
TOLERANCES |= {"onnx-piper": 1e-3, "onnx-whisper": 1e-3}
# On one int8 file, errors differ by which roundings flip. Tenlane's may be so many times a peer's.
SAME_FILE_SLACK = 1.25
# In narrow weights: the error at which a result is plainly wrong. That of a GGUF file is against
# the file's own values, so it comes from the activations and the KV cache alone. ONNX
# Runtime's int8 MiniLM, with a scale for each matrix, has 0.36. An unrelated result has 1.4.
WRONG = {"f16": 0.01, "q8_0": 0.1, "q4_0": 0.1, "bf16": 0.05, "int8": 0.5}


def relative_error(case: Case, result: np.ndarray, reference: np.ndarray) -> float:
    """The RMS of the difference over that of the reference. Logits are first centred, because a
    common offset changes no probability."""
    result = result.reshape(reference.shape)
    if case.kind in ("gpt2", "smollm2"):
        result, reference = (x - x.mean(-1, keepdims=True) for x in (result, reference))
    return float(np.sqrt(np.square(result - reference).sum() / np.square(reference).sum()))


def check(server: Server, result: np.ndarray, reference: np.ndarray) -> None:
    """In narrow weights, this also sets the server's `error`."""
    case = server.entry.case
    if result.size != reference.size or result.size == 0:
        raise SystemExit(f"{server} gives {result.size} elements, and not {reference.size}")
    if case.precision != "f32":
        server.error = relative_error(case, result, reference)
        may_be_wrong = case.is_onnx and server.entry.beside.endswith("saturating")
        if not (server.error <= WRONG[case.precision] or may_be_wrong):
            raise SystemExit(f"{server} differs from f32 by {server.error:.2g}")
    elif case.kind == "random":
        sample = result[:: 1 + result.size // 10**6]
        counts, expected = np.histogram(sample, 16, (0, 1))[0], sample.size / 16
        if result.min() < 0 or result.max() > 1 or max(abs(counts - expected)) > 5 * expected**0.5:
            raise SystemExit(f"{server} is not uniform between 0 and 1")
    elif not np.array_equal(result, reference):
        error = np.abs(result - reference).max() / np.abs(reference).max()
        if not error <= TOLERANCES.get(case.kind, TOLERANCE):
            raise SystemExit(f"{server} differs from the reference by {error:.2g}")


def as_accurate(own: list[Server], peer: Server) -> list[Server]:
    """Those of Tenlane's variants that may be compared with the peer. Where the contestants share
    their weights, in f32 or in one GGUF file, that is all of them."""
    if peer.entry.case.precision not in ("int8", "bf16"):
        return own
    slack = SAME_FILE_SLACK if peer.entry.case.is_onnx else 1
    return [server for server in own if server.error <= slack * peer.error]
