"""What is timed, who can run it, and which of the machine's limits bounds it."""

from dataclasses import dataclass
from math import prod


@dataclass(frozen=True)
class Case:
    """`sizes` is the input's shape, except for these kinds:

    matmul, linear   m, k, n
    conv             batch, channels, height, width, outputs, kernel, stride, padding, groups
    gpt2             tokens in the cache
    loader           workers, batch size, batches in an epoch
    """

    kind: str
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.kind}-{'x'.join(map(str, self.sizes))}"

    @property
    def settings(self) -> tuple[int, ...]:
        """The settings that a contestant cannot infer from the tensors."""
        return self.sizes[-3:] if self.kind in ("conv", "loader", "random") else ()

    @property
    def units(self) -> int:
        """What one call's time is divided by."""
        return self.sizes[2] if self.kind == "loader" else 1

    @property
    def limit(self) -> tuple[str, int]:
        """The arithmetic (`fma`) or else the bytes (`read`, `fill`, `copy`) of one unit."""
        match self.kind, self.sizes:
            case (("matmul" | "linear"), sizes):
                return "fma", 2 * prod(sizes)
            case "conv", (batch, channels, height, width, outputs, kernel, stride, padding, groups):
                pixels = prod(
                    (side + 2 * padding - kernel) // stride + 1 for side in (height, width)
                )
                return "fma", 2 * batch * pixels * outputs * channels // groups * kernel**2
            case "resnet", (batch, *_):
                return "fma", 2 * batch * 1_814_073_344
            case "mobilenet", (batch, *_):
                return "fma", 2 * batch * 300_774_272
            case "minilm", (batch, length):
                return "fma", 2 * batch * length * 6 * 384 * (12 * 384 + 2 * length)
            case "lstm", (steps, batch, width):
                return "fma", 2 * steps * batch * 8 * width**2
            case "attention", (heads, length, width):
                return "fma", 4 * heads * length**2 * width
            case "gpt2", (cached,):
                return "read", 4 * 768 * (50257 + 6 * (12 * 768 + 2 * cached))
            case "mlp", _:
                return "read", 4 * 256 * (64 + 256 + 8)
            case "random", sizes:
                return "fill", 4 * prod(sizes)
            case "loader", (_, batch, _):
                return "copy", 4 * batch * 3 * 224 * 224
            case "queue", (count,):
                return "copy", 4 * 4 * count
        return "copy", 4 * prod(self.sizes)


CONV3X3 = Case("conv", (1, 64, 56, 56, 64, 3, 1, 1, 1))

# Each row's case, and the speed-up that it aims at.
ROWS = {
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
}

# For each kind, the ways in which each peer can run it. A trial picks each peer's fastest. The very
# first is the reference, which all the others must agree with.
SINGLE = {"pytorch": "eager", "onnxruntime": "plain", "candle": "plain"}
DENSE = SINGLE | {"candle": "plain transposed"}
IMAGES = SINGLE | {"pytorch": "frozen channels-last optimized"}
PEERS = {
    "resnet": IMAGES,
    "mobilenet": IMAGES,
    "minilm": DENSE | {"pytorch": "eager frozen packed", "onnxruntime": "plain fused"},
    "gpt2": DENSE | {"pytorch": "eager frozen packed"},
    "lstm": SINGLE,
    "mlp": DENSE | {"pytorch": "eager frozen"},
    "conv": SINGLE | {"pytorch": "eager channels-last", "onednn": "blocked channels-last"},
    "matmul": SINGLE | {"onednn": "sgemm matmul", "blis": "plain"},
    "linear": DENSE
    | {"pytorch": "eager packed", "onednn": "inner-product matmul", "blis": "plain transposed"},
    "softmax": SINGLE,
    "layer-norm": SINGLE,
    "gelu": SINGLE,
    "random": SINGLE,
    "add": SINGLE,
    "shared-copy": {"pytorch": "eager"},
    "loader": {"pytorch": "eager"},
    "queue": {"pipe": "plain", "pytorch": "Queue SimpleQueue"},
}
