"""The cases as ONNX graphs. The `fused` transformers use ONNX Runtime's own operators, which an
export from PyTorch would get only from its separate optimiser."""

from pathlib import Path
from typing import Any

import numpy as np
from cases import Case
from contestants import PEERS
from onnx import TensorProto, helper, numpy_helper

Arrays = dict[str, np.ndarray]
FUSED = {"Attention", "BiasGelu", "FastGelu", "GroupQueryAttention", "SkipLayerNormalization"}


class Graph:
    def __init__(self, inputs: Arrays, weights: Arrays) -> None:
        self.inputs, self.weights = inputs, weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(
        self, operator: str, *operands: Any, more: tuple[str, ...] = (), **options: Any
    ) -> str:
        """Adds a node, whose operands are names or constants, and names its first result."""
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                name = f"constant{len(self.constants)}"
                self.constants.append(numpy_helper.from_array(np.asarray(operand), name))
                operand = name
            names.append(operand)
        result = f"value{len(self.nodes)}"
        domain = "com.microsoft" if operator in FUSED else ""
        self.nodes.append(
            helper.make_node(operator, names, [result, *more], domain=domain, **options)
        )
        return result

    def affine(self, prefix: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weights[f"{prefix}weight"], self.weights[f"{prefix}bias"]

    def save(self, result: str, path: Path) -> None:
        used = {name for node in self.nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
            if name in used
        ]
        names = [result, *(n for node in self.nodes for n in node.output if "present" in n)]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        graph = helper.make_graph(self.nodes, path.stem, inputs, outputs, self.constants)
        versions = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=10)
        path.write_bytes(model.SerializeToString())


def lstm(g: Graph, with_states: bool) -> str:
    """OpenVINO's int8 kernel is right only if the first states are inputs."""

    def gates(name: str) -> np.ndarray:
        """From input, forget, cell, output to ONNX's input, output, forget, cell."""
        parts = np.split(g.weights[f"{name}_l0"], 4)
        return np.concatenate([parts[index] for index in (0, 3, 1, 2)])[None]

    bias = np.concatenate([gates("bias_ih"), gates("bias_hh")], axis=1)
    steps, batch, width = g.inputs["x"].shape
    states = (np.full(batch, steps, np.int32), "hidden", "cell") if with_states else ()
    return g("LSTM", "x", gates("weight_ih"), gates("weight_hh"), bias, *states, hidden_size=width)


def minilm(g: Graph, fused: bool) -> str:
    batch, length = g.inputs["x"].shape

    def dense(x: str, name: str, with_bias: bool = True) -> str:
        weight, bias = g.affine(f"{name}.")
        product = g("MatMul", x, weight.T)
        return g("Add", product, bias) if with_bias else product

    def attend(x: str, name: str) -> str:
        roles = [f"{name}.{role}" for role in ("query", "key", "value")]
        if fused:
            weight, bias = map(
                np.concatenate, zip(*(g.affine(f"{r}.") for r in roles), strict=True)
            )
            return g("Attention", x, weight.T, bias, num_heads=12)
        query, key, value = (g("Reshape", dense(x, r), [batch, length, 12, 32]) for r in roles)
        query, value = (g("Transpose", heads, perm=[0, 2, 1, 3]) for heads in (query, value))
        scores = g("MatMul", query, g("Transpose", key, perm=[0, 2, 3, 1]))
        mixed = g("MatMul", g("Softmax", g("Mul", scores, np.float32(32**-0.5))), value)
        return g("Reshape", g("Transpose", mixed, perm=[0, 2, 1, 3]), [batch, length, 384])

    def output(x: str, residual: str, name: str) -> str:
        norm, y = g.affine(f"{name}.LayerNorm."), dense(x, f"{name}.dense", not fused)
        if fused:
            bias = g.weights[f"{name}.dense.bias"]
            return g("SkipLayerNormalization", y, residual, *norm, bias, epsilon=1e-12)
        return g("LayerNormalization", g("Add", y, residual), *norm, epsilon=1e-12)

    words, positions, types = (
        g.weights[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    x = g("Add", g("Gather", words, "x"), positions[:length] + types[0])
    x = g("LayerNormalization", x, *g.affine("embeddings.LayerNorm."), epsilon=1e-12)
    for layer in (f"encoder.layer.{index}" for index in range(6)):
        x = output(attend(x, f"{layer}.attention.self"), x, f"{layer}.attention.output")
        name = f"{layer}.intermediate.dense"
        hidden = dense(x, name, with_bias=False)
        x = output(g("BiasGelu", hidden, g.weights[f"{name}.bias"]), x, f"{layer}.output")
    return x


def gpt2(g: Graph, fused: bool) -> str:
    cached = len(g.inputs["text"]) - 1

    def dense(x: str, name: str) -> str:
        return g("Gemm", x, *g.affine(f"transformer.{name}."))

    def norm(x: str, name: str) -> str:
        return g("LayerNormalization", x, *g.affine(f"transformer.{name}."), epsilon=1e-5)

    def attend(packed: str, index: int) -> str:
        past = f"past.{index}.key", f"past.{index}.value"
        if fused:
            present = f"present.{index}.key", f"present.{index}.value"
            lengths = np.array([cached], np.int32), np.int32(cached + 1)
            heads: dict[str, Any] = {"num_heads": 12, "kv_num_heads": 12}
            packed = g("Reshape", packed, [1, 1, -1])
            return g("GroupQueryAttention", packed, "", "", *past, *lengths, more=present, **heads)
        # Standard operators cannot append to the cache without copying it. So the new token is
        # scored apart, and its place in the cache holds zeros.
        packed = g("Reshape", packed, [3, 12, 1, 64])
        query, key, value = (g("Slice", packed, [role], [role + 1], [0]) for role in range(3))
        query = g("Mul", query, np.float32(64**-0.5))
        scores = g("MatMul", query, g("Transpose", past[0], perm=[0, 1, 3, 2]))
        is_new = (np.arange(cached + 1) == cached).astype(np.float32)
        new_score = g("ReduceSum", g("Mul", query, key), [3])
        shares = g("Softmax", g("Add", scores, g("Mul", new_score, is_new)))
        new_share = g("Slice", shares, [cached], [cached + 1], [3])
        return g("Add", g("MatMul", shares, past[1]), g("Mul", new_share, value))

    words = g.weights["transformer.wte.weight"]
    x = g("Add", g("Gather", words, "x"), g.weights["transformer.wpe.weight"][cached])
    for index in range(6):
        mixed = attend(dense(norm(x, f"h.{index}.ln_1"), f"h.{index}.attn.c_attn"), index)
        x = g("Add", x, dense(g("Reshape", mixed, [1, -1]), f"h.{index}.attn.c_proj"))
        hidden = g("FastGelu", dense(norm(x, f"h.{index}.ln_2"), f"h.{index}.mlp.c_fc"))
        x = g("Add", x, dense(hidden, f"h.{index}.mlp.c_proj"))
    return g("MatMul", norm(x, "ln_f"), words.T)


def build(g: Graph, case: Case, variant: str) -> str:
    def linear(x: str, prefix: str) -> str:
        return g("Gemm", x, *g.affine(prefix), transB=1)

    match case.kind:
        case "minilm":
            return minilm(g, fused=variant == "fused")
        case "gpt2":
            return gpt2(g, fused=variant == "fused")
        case "lstm":
            return lstm(g, with_states=variant == "states")
        case "mlp":
            return linear(g("Tanh", linear(g("Tanh", linear("x", "0.")), "1.")), "2.")
        case "linear":
            return linear("x", "")
        case "conv":
            stride, padding, groups = case.settings
            return g(
                "Conv", "x", *g.affine(""), strides=[stride] * 2, pads=[padding] * 4, group=groups
            )
        case "layer-norm":
            return g("LayerNormalization", "x", *g.affine(""), epsilon=1e-5)
        case "random":
            return g("RandomUniform", shape=case.sizes)
    operator = {"matmul": "MatMul", "add": "Add", "softmax": "Softmax", "gelu": "Gelu"}[case.kind]
    return g(operator, *g.inputs)


def write(case: Case, folder: Path, inputs: Arrays, weights: Arrays) -> None:
    peers = PEERS[case.kind]
    for variant in {*peers.get("onnxruntime", "").split(), *peers.get("openvino", "").split()}:
        graph = Graph(inputs, weights)
        graph.save(build(graph, case, variant), folder / f"{variant}.onnx")
