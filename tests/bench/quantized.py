"""The peers' int8 models, made from the ONNX graphs by each peer's own tools.

A model's name is GRAPH-METHOD. For ONNX Runtime, which quantises activations at run time:
  tensor, channel   a scale for each matrix of weights, or for each output
  blocksN           a scale for each N weights (MatMulNBits)
For OpenVINO, through NNCF:
  weights           a scale for each output, with activations left to the runtime
  static            that, and activations with scales from calibration
  asymmetric        that, with a zero point for activations
A final 7 leaves a bit of each weight unused, so that no sum can saturate.
"""

import logging
import sys
from pathlib import Path

from cases import Case
from contestants import model_names
from graphs import Arrays


def for_onnxruntime(source: Path, method: str, path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel

    if method.startswith("blocks"):
        model = ONNXModel(onnx.load(source))
        model.replace_gemm_with_matmul()
        size, int8_activations = int(method.removeprefix("blocks")), 4
        quantizer = MatMulNBitsQuantizer(
            model.model, bits=8, block_size=size, is_symmetric=True, accuracy_level=int8_activations
        )
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
        return
    quantize_dynamic(
        source,
        path,
        ["MatMul", "Attention", "LSTM"],
        per_channel=method.startswith("channel"),
        reduce_range=method.endswith("7"),
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def for_openvino(source: Path, method: str, path: Path, case: Case, samples: list[Arrays]) -> None:
    # Both report their use over the network, from their import on, unless this import fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import nncf
    import openvino

    model = openvino.convert_model(source)
    if method == "weights":
        model = nncf.compress_weights(model)
    else:
        names = [port.any_name for port in model.inputs]
        overflow = nncf.OverflowFix.ENABLE if method.endswith("7") else nncf.OverflowFix.DISABLE
        model = nncf.quantize(
            model,
            nncf.Dataset([{name: sample[name] for name in names} for sample in samples]),
            subset_size=len(samples),
            preset=nncf.QuantizationPreset.MIXED if method == "asymmetric" else None,
            model_type=nncf.ModelType.TRANSFORMER if case.kind == "minilm" else None,
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow),
        )
    openvino.save_model(model, path, compress_to_fp16=False)


def write(case: Case, folder: Path, samples: list[Arrays]) -> None:
    """`samples` are other inputs, for calibration."""
    logging.disable(logging.WARNING)
    for program in ("onnxruntime", "openvino"):
        for name in sorted(model_names(case, program)):
            graph, method = name.split("-")
            source = folder / f"{graph}.onnx"
            if program == "onnxruntime":
                for_onnxruntime(source, method, folder / f"{name}.onnx")
            else:
                for_openvino(source, method, folder / f"{name}.xml", case, samples)
