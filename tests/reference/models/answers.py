"""What ONNX Runtime makes of a model."""

from pathlib import Path

import numpy as np
import onnxruntime

Arrays = dict[str, np.ndarray]


def answers(path: Path, trials: list[Arrays], optimizes: bool = True) -> list[Arrays]:
    """All the outputs for each set of inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, its 8-bit sums saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, inputs), strict=True)) for inputs in trials]
