"""Who runs each case, and in which variants. A trial picks each program's fastest.

A variant is a name, such as that of a model's file, and then any `+options`. Each program's source
describes its own.
"""

from itertools import product

import cpu
from cases import Case

# Each program's variants, with spaces between them.
Variants = dict[str, str]

# The peers of each kind in f32. The very first is the reference, which all others must agree with.
SINGLE = {"pytorch": "eager", "onnxruntime": "plain", "candle": "plain"}
EAGER = {"pytorch": "eager", "candle": "plain"}
DENSE = SINGLE | {"candle": "plain transposed"}
IMAGES = SINGLE | {"pytorch": "frozen channels-last optimized", "openvino": "plain"}
BOTH_GRAPHS = {"onnxruntime": "plain fused", "openvino": "plain fused"}
PEERS = {
    "resnet": IMAGES,
    "mobilenet": IMAGES,
    "minilm": DENSE | {"pytorch": "eager frozen packed"} | BOTH_GRAPHS,
    "gpt2": DENSE | {"pytorch": "eager frozen packed"} | BOTH_GRAPHS,
    "lstm": SINGLE | {"openvino": "plain states"},
    "mlp": DENSE | {"pytorch": "eager frozen", "openvino": "plain"},
    "conv": SINGLE | {"pytorch": "eager channels-last", "onednn": "blocked channels-last"},
    "matmul": SINGLE | {"onednn": "sgemm matmul", "blis": "plain"},
    "linear": DENSE
    | {"pytorch": "eager packed", "onednn": "inner-product matmul", "blis": "plain transposed"},
    "softmax": SINGLE,
    "layer-norm": SINGLE,
    "gelu": SINGLE,
    "random": SINGLE,
    "add": SINGLE,
    "sum-permuted": EAGER,
    "sum-broadcast": EAGER,
    "gather": EAGER,
    "train-policy": EAGER,
    "train-mlp": EAGER,
    "train-resnet": EAGER | {"pytorch": "eager channels-last"},
    "train-encoder": EAGER | {"pytorch": "eager lean"},
    "index-copy": {"pytorch": "eager put"},
    "index-add": {"pytorch": "eager scatter"},
    "graph-step": {"pytorch": "single pair single-whole pair-whole"},
    "shared-copy": {"pytorch": "eager"},
    "loader": {"pytorch": "eager"},
    "queue": {"pipe": "plain", "pytorch": "Queue SimpleQueue"},
    "queue-many": {"linux": "pipe mq", "boost": "plain"},
    "all-reduce": {"pytorch": "gloo"},
}

# Those that are only reported in f32. iceoryx2 broadcasts, and does not send a message again.
BESIDE = {
    "queue": {"iceoryx2 polling": "polling", "iceoryx2 blocking": "blocking"},
    "all-reduce": {"mpich": "plain"},
}

# The ONNX files that also have a model in rust-example, and the name under which that is reported.
PORTED = ("onnx-resnet", "onnx-mobilenet", "onnx-minilm", "onnx-silero")
PORT = "tenlane port"

KINDS = [*PEERS, "smollm2"]


def combined(*choices: list[str]) -> str:
    return " ".join(map("".join, product(*choices)))


def llama_cpp(case: Case) -> str:
    sequences, cached, count = case.settings
    options = [""]
    # Repacking is for quantised weights. Each variant must fill its own cache, which takes long.
    if case.precision != "f16" and cached < 1024:
        options.append("+unpacked")
    if count > 64:
        options.append("+ubatch64")
    if sequences > 1:
        options.append("+unified")
    return combined(["f16", "f32"], ["", "+flash"], options)


def int8(case: Case) -> tuple[Variants, Variants]:
    """quantized.py describes the models. NNCF compresses no LSTM's weights, and for a decoder
    that is all that it is used for."""
    graphs = PEERS[case.kind]["onnxruntime"].split()
    dynamic = combined(graphs, ["-tensor", "-channel"])
    onnxruntime, openvino = [combined(dynamic.split(), ["+exact"])], []
    beside = {"onnxruntime saturating": dynamic, "onnxruntime 7-bit": f"{graphs[-1]}-channel7"}
    if case.kind != "lstm":
        onnxruntime.append(combined(graphs, ["-blocks32", "-blocks128"]))
        openvino += ["plain-weights", "plain-weights+dynamic"]
    if case.kind != "gpt2":
        # NNCF makes no 7-bit LSTM. With asymmetric activations, OpenVINO runs it in f32.
        static, exact = {
            "lstm": ("states-static", "plain-asymmetric"),
            "minilm": ("plain-static", "plain-static7"),
        }[case.kind]
        openvino.append(exact if cpu.INT8_SATURATES else static)
        beside["openvino saturating"] = static
    peers = {
        "onnxruntime": " ".join(onnxruntime),
        "openvino": combined(openvino, ["", "+bf16"] if cpu.HAS_BF16 else [""]),
        **({"llama.cpp": llama_cpp(case)} if case.kind == "gpt2" else {}),
        "tenlane": "int8" if case.kind == "lstm" else "int8 q8_0",
    }
    return peers, beside if cpu.INT8_SATURATES else {}


def same_file(case: Case) -> tuple[Variants, Variants]:
    """Each peer also tries the model with its shapes fixed, which Tenlane has no option for."""
    shapes = ["model", "model+static"]
    peers = dict.fromkeys(("onnxruntime", "openvino"), combined(shapes))
    beside = {"rten": "model model+prepacked"}
    if case.precision == "f32" and case.kind in PORTED:
        beside[PORT] = "port"
    if case.precision == "int8" and cpu.INT8_SATURATES:
        # OpenVINO has no exact mode for a file whose weights have all 8 bits.
        beside |= {f"{name} saturating": variants for name, variants in peers.items()}
        peers = {"onnxruntime": combined(shapes, ["+exact"])}
    elif case.precision == "int8" and cpu.HAS_BF16:
        peers["openvino"] = combined(shapes, ["", "+bf16"])
    return peers | {"tenlane": "model"}, beside


def contestants(case: Case) -> tuple[Variants, Variants]:
    """Those that compete, with Tenlane last, and those that are only reported beside them. The name
    of one of those is its program and then what sets it apart."""
    if case.is_onnx:
        return same_file(case)
    match case.kind, case.precision:
        case "smollm2", ("f16" | "q8_0" | "q4_0"):
            return {"llama.cpp": llama_cpp(case), "tenlane": "f16 f32"}, {}
        case (("gpt2" | "minilm" | "lstm"), "int8"):
            return int8(case)
        case "minilm", "bf16":
            peers = {"openvino": "plain+bf16 fused+bf16", "pytorch": "eager frozen packed"}
            return peers | {"tenlane": "bf16"}, {}
        case kind, "f32" if kind in PEERS:
            return PEERS[kind] | {"tenlane": "plain"}, BESIDE.get(kind, {})
    raise SystemExit(f"No peer runs {case.kind} in {case.precision}")


def model_names(case: Case, program: str) -> set[str]:
    """The files that the program's variants load."""
    return {
        variant.partition("+")[0]
        for group in contestants(case)
        for name, variants in group.items()
        if name.split()[0] == program
        for variant in variants.split()
    }
