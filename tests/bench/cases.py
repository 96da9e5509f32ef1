"""What is timed, and which of the machine's limits bounds it."""

from dataclasses import dataclass
from itertools import pairwise
from math import prod

# The bytes of a weight, with its share of the scales, and the arithmetic that multiplies by it.
PRECISIONS = {
    "f32": (4, "fma"),
    "f16": (2, "fma"),
    "bf16": (2, "bf16"),
    "int8": (1, "int8"),
    "q8_0": (34 / 32, "int8"),
    "q4_0": (18 / 32, "int4"),
}
ARITHMETIC = {arithmetic for _, arithmetic in PRECISIONS.values()}

TRAINING = ("train-policy", "train-mlp", "train-resnet", "train-encoder")
STRIDED = ("sum-permuted", "sum-broadcast", "gather")

# In `queue-many`: the messages that each producer sends in a call, and the slots of the queue.
MESSAGES, SLOTS = 4096, 1024
# `graph-step` takes this many of the last training batches in turn. Earlier ones have fewer nodes.
GRAPH_BATCHES = 16


@dataclass(frozen=True)
class Case:
    """`sizes` is the input's shape, except for these kinds:

    matmul, linear   m, k, n
    conv             batch, channels, height, width, outputs, kernel, stride, padding, groups
    gpt2             tokens in the cache
    smollm2          sequences, tokens in the cache of each, new tokens of each
    graph-step       edges of the graph, and of a batch
    loader           workers, batch size, batches in an epoch
    queue-many       producers and as many consumers, elements of a message
    all-reduce       elements in each of two processes
    train-policy     batch, and the width of each layer; train-mlp is the same with ReLU for tanh
    train-encoder    batch, tokens
    sum-permuted     the shape in memory, the permutation, the axes of that view that are summed
    sum-broadcast    the shape, its axes that are broadcast, those that are summed
    gather           the shape, the count of indices along the axis, their axes that are broadcast,
                     the axis
    index-copy       the rows of a table, their length, the rows written; index-add is the same
    onnx-KIND        the first input's shape, which is fixed; exported.py lists the files

    A list of axes is one number, whose digits count from 1.
    `precision` is that of the weights.
    """

    kind: str
    sizes: tuple[int, ...]
    precision: str = "f32"

    def __str__(self) -> str:
        return f"{self.kind}-{'x'.join(map(str, self.sizes))}-{self.precision}".removesuffix("-f32")

    @property
    def is_onnx(self) -> bool:
        """Whether Tenlane runs the same ONNX file as its peers."""
        return self.kind.startswith("onnx-")

    @property
    def settings(self) -> tuple[int, ...]:
        """The settings that a contestant cannot infer from the tensors."""
        if self.kind == "gpt2":
            return 1, self.sizes[0], 1  # as for smollm2
        if self.kind == "queue-many":
            return MESSAGES, SLOTS
        if self.kind in ("train-policy", "train-mlp"):
            return self.sizes[1:]
        if self.kind == "graph-step":
            return *self.sizes, GRAPH_BATCHES
        if self.kind in STRIDED:
            return *self.sizes[-2:], *self.view_shape
        return self.sizes[-3:] if self.kind in ("conv", "loader", "random", "smollm2") else ()

    def axes(self, index: int) -> list[int]:
        return [int(digit) - 1 for digit in str(self.sizes[index]) if digit != "0"]

    @property
    def view_shape(self) -> list[int]:
        """In the STRIDED kinds, that of the tensor that is summed, or of the indices."""
        if self.kind == "sum-permuted":
            return [self.sizes[axis] for axis in self.axes(-2)]
        if self.kind == "sum-broadcast":
            return [*self.sizes[:-2]]
        *shape, count = self.sizes[:-2]
        return [count if [axis] == self.axes(-1) else size for axis, size in enumerate(shape)]

    @property
    def stored_shape(self) -> list[int]:
        """That of the same tensor in memory."""
        if self.kind == "sum-permuted":
            return [*self.sizes[:-2]]
        return [1 if axis in self.axes(-2) else size for axis, size in enumerate(self.view_shape)]

    @property
    def units(self) -> int:
        """What one call's time is divided by."""
        if self.kind == "queue-many":
            return self.sizes[0] * MESSAGES
        return self.sizes[2] if self.kind == "loader" else 1

    @property
    def limit(self) -> tuple[str, int]:
        """The ARITHMETIC operations or else the bytes (`read`, `fill`, `copy`) of one unit."""
        weight_bytes, arithmetic = PRECISIONS[self.precision]
        match self.kind.removeprefix("onnx-"), self.sizes:
            case (("matmul" | "linear"), sizes):
                return "fma", 2 * prod(sizes)
            case "conv", (batch, channels, height, width, outputs, kernel, stride, padding, groups):
                pixels = prod(
                    (side + 2 * padding - kernel) // stride + 1 for side in (height, width)
                )
                return "fma", 2 * batch * pixels * outputs * channels // groups * kernel**2
            case "resnet", (batch, *_):
                return arithmetic, 2 * batch * 1_814_073_344
            case "mobilenet", (batch, *_):
                return arithmetic, 2 * batch * 300_774_272
            case "vit", (batch, *_):
                return "fma", 2 * batch * 768 * (12 * 197 * (12 * 768 + 2 * 197) + 196 * 768 + 1000)
            case "whisper", (batch, *_):
                stem = 3 * (2 * 80 + 384)
                return "fma", 2 * batch * 1500 * 384 * (stem + 4 * (12 * 384 + 2 * 1500))
            case (
                "piper",
                _,
            ):  # As the profiler counts them: the speech's length is the model's choice.
                return "fma", 17_800_000_000
            case "silero", _:
                return "read", 4 * 309_633
            case "minilm", (batch, length):
                return arithmetic, 2 * batch * length * 6 * 384 * (12 * 384 + 2 * length)
            case "lstm", (steps, batch, width):
                return arithmetic, 2 * steps * batch * 8 * width**2
            case "attention", (heads, length, width):
                return "fma", 4 * heads * length**2 * width
            case "gpt2", (cached,):
                return "read", int(768 * (weight_bytes * (50257 + 6 * 12 * 768) + 4 * 12 * cached))
            case "smollm2", (sequences, cached, count):
                blocks, head = 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536), 49152 * 576
                if sequences * count > 1:
                    attention = 30 * 576 * (2 * cached + count + 1)
                    return arithmetic, 2 * sequences * (count * (blocks + attention) + head)
                # A Q4_0 file has its tied embedding in Q8_0.
                head_bytes = head * max(weight_bytes, PRECISIONS["q8_0"][0])
                return "read", int(blocks * weight_bytes + head_bytes) + 2 * 30 * 2 * 192 * cached
            # A step's backward pass has two products for each, but the input needs no gradient.
            case (("train-policy" | "train-mlp"), (batch, *widths)):
                return "fma", 2 * batch * (3 * sum(map(prod, pairwise(widths))) - prod(widths[:2]))
            case "train-resnet", (batch, *_):
                return "fma", 2 * batch * (3 * 1_814_073_344 - 118_013_952)
            case "train-encoder", sizes:
                return "fma", 3 * Case("minilm", sizes).limit[1] - 2 * prod(sizes) * 3 * 384**2
            # The GRU, on about 7 distinct nodes for each edge, and the linear layers of 3 roots.
            case "graph-step", (_, batch):
                return "fma", 2 * batch * (2 * 7 * 300 * 472 + 3 * 3 * 100 * (744 + 844 + 100))
            case (("sum-permuted" | "sum-broadcast"), _):
                return "read", 4 * prod(self.stored_shape)
            case "gather", _:
                return "copy", 4 * prod(self.view_shape)
            case (("index-copy" | "index-add"), (_, width, count)):
                return "copy", 4 * count * width
            case "mlp", _:
                return "read", 4 * 256 * (64 + 256 + 8)
            case "random", sizes:
                return "fill", 4 * prod(sizes)
            case "loader", (_, batch, _):
                return "copy", 4 * batch * 3 * 224 * 224
            case "queue", (count,):
                return "copy", 4 * 4 * count
            case "all-reduce", (count,):
                return "read", 2 * 4 * count
            case "queue-many", (_, count):
                return "copy", 4 * count
        return "copy", 4 * prod(self.sizes)


CONV3X3 = Case("conv", (1, 64, 56, 56, 64, 3, 1, 1, 1))

# These rows have several shapes, and report the one in which Tenlane does worst.
SHAPES = {
    "sum-permuted": [
        (2048, 2048, 21, 12),
        (2048, 2048, 21, 1),
        (2048, 2048, 21, 2),
        (8, 56, 56, 64, 1423, 134),
        (8, 128, 12, 32, 1324, 12),
        (64, 128, 256, 312, 13),
    ],
    "sum-broadcast": [
        (2048, 1024, 1, 12),
        (2048, 1024, 1, 1),
        (2048, 1024, 2, 2),
        (2048, 1024, 2, 1),
        (1024, 1536, 0, 1),
        (8, 64, 56, 56, 0, 134),
    ],
    "gather": [
        (1024, 1024, 1024, 0, 2),
        (1024, 1024, 1024, 0, 1),
        (4096, 1000, 1, 0, 2),
        (32, 512, 128, 256, 3, 2),
    ],
}

# Each row's case, and the speed-up that it aims at. A row with no aim is only reported.
ROWS: dict[str, tuple[Case, float | None]] = {
    "resnet18": (Case("resnet", (1, 3, 224, 224)), 1.3),
    "mobilenetv2": (Case("mobilenet", (1, 3, 224, 224)), 1.05),
    "minilm": (Case("minilm", (1, 128)), 1.1),
    "gpt2-decode": (Case("gpt2", (128,)), 1.05),
    "lstm-b1": (Case("lstm", (100, 1, 256)), 1.25),
    "lstm-b32": (Case("lstm", (100, 32, 256)), 1.1),
    "policy-mlp": (Case("mlp", (1, 64)), 1.5),
    "conv3x3": (CONV3X3, 1.6),
    "matmul-1024": (Case("matmul", (1024, 1024, 1024)), 0.98),
    "matmul-32": (Case("matmul", (32, 32, 32)), 1.1),
    "linear": (Case("linear", (128, 384, 1536)), 1.0),
    "softmax": (Case("softmax", (1536, 128)), 1.1),
    "layer-norm": (Case("layer-norm", (512, 768)), 1.1),
    "gelu": (Case("gelu", (128, 1536)), 1.1),
    "random-fill": (Case("random", (157475, 172)), 5),
    "shared-copy": (Case("shared-copy", (157475, 172)), 1.5),
    "tiny-add": (Case("add", (16,)), 2),
    "loader": (Case("loader", (2, 32, 16)), 4),
    "queue": (Case("queue", (1024,)), 5),
    "queue-many": (Case("queue-many", (4, 16)), 1.0),
    "all-reduce": (Case("all-reduce", (2_500_000,)), 3),
    "train-policy": (Case("train-policy", (64, 8, 64, 64, 4)), 6),
    "train-mlp": (Case("train-mlp", (128, 784, 512, 512, 10)), 2),
    "train-resnet18": (Case("train-resnet", (8, 3, 224, 224)), 1.5),
    "train-encoder": (Case("train-encoder", (8, 128)), 1.5),
    "graph-step": (Case("graph-step", (157475, 600)), 2),
    **{kind: (Case(kind, shapes[0]), 1.0) for kind, shapes in SHAPES.items()},
    "index-copy": (Case("index-copy", (9999, 100, 6000)), 1.2),
    "index-add": (Case("index-add", (9999, 100, 6000)), 1.2),
    "smollm2-decode-f16": (Case("smollm2", (1, 128, 1), "f16"), 1.05),
    "smollm2-decode-q8_0": (Case("smollm2", (1, 128, 1), "q8_0"), 1.4),
    "smollm2-decode-q4_0": (Case("smollm2", (1, 128, 1), "q4_0"), 1.5),
    "smollm2-prefill-q8_0": (Case("smollm2", (1, 0, 256), "q8_0"), 2),
    "smollm2-prefill-q4_0": (Case("smollm2", (1, 0, 256), "q4_0"), 1.5),
    "gpt2-decode-int8": (Case("gpt2", (128,), "int8"), 1.35),
    "minilm-int8": (Case("minilm", (1, 128), "int8"), 1.15),
    "lstm-b32-int8": (Case("lstm", (100, 32, 256), "int8"), 1.1),
    "minilm-bf16": (Case("minilm", (1, 128), "bf16"), 1.05),
    "onnx-resnet18": (Case("onnx-resnet", (1, 3, 224, 224)), 1.5),
    "onnx-mobilenetv2": (Case("onnx-mobilenet", (1, 3, 224, 224)), 1.05),
    "onnx-minilm": (Case("onnx-minilm", (1, 128)), 1.05),
    "onnx-vit": (Case("onnx-vit", (1, 3, 224, 224)), 1.05),
    "onnx-whisper": (Case("onnx-whisper", (1, 80, 3000)), 1.1),
    "onnx-piper": (Case("onnx-piper", (1, 101)), 1.2),
    "onnx-silero": (Case("onnx-silero", (1, 576)), 1.2),
    "onnx-minilm-int8": (Case("onnx-minilm", (1, 128), "int8"), 1.1),
    "onnx-mobilenetv2-int8": (Case("onnx-mobilenet", (1, 3, 224, 224), "int8"), 1.05),
    "onnx-resnet18-int8": (Case("onnx-resnet", (1, 3, 224, 224), "int8"), 1.0),
    "smollm2-after-4096-q8_0": (Case("smollm2", (1, 4096, 1), "q8_0"), None),
    "smollm2-8-sequences-q8_0": (Case("smollm2", (8, 128, 1), "q8_0"), None),
}
