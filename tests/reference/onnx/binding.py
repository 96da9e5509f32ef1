"""Loading and running a model through libtenlane.so, with NumPy arrays."""

import ctypes
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from cases import DTYPES, Array
from headers import CONSTANTS, STRUCTS, Library


class Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.is_refusal = status == CONSTANTS["TL_ERR_UNSUPPORTED"]


def options(name: str, **fields: Any) -> Any:
    return ctypes.byref(STRUCTS[name](size=ctypes.sizeof(STRUCTS[name]), **fields))


class Tenlane:
    """A runtime and a context of its own."""

    def __init__(self, library: Path, isa: int = 0, threads: int = 1) -> None:
        self.tl = Library(library)
        self.runtime, self.ctx = ctypes.c_void_p(), ctypes.c_void_p()
        chosen = options("tl_runtime_options", max_isa=isa)
        assert self.tl.tl_runtime_create(chosen, None, ctypes.byref(self.runtime)) == 0
        chosen = options("tl_context_options", threads=threads)
        assert self.tl.tl_context_create(self.runtime, chosen, None, ctypes.byref(self.ctx)) == 0

    def call(self, name: str, *arguments: Any) -> None:
        status = getattr(self.tl, name)(self.ctx, *arguments)
        if status != 0:
            raise Failure(status, self.tl.tl_context_error(self.ctx).decode())

    def borrow(self, x: Array) -> int | None:
        out = ctypes.c_void_p()
        shape = (ctypes.c_int64 * x.ndim)(*x.shape)
        strides = (ctypes.c_int64 * x.ndim)(*(stride // x.itemsize for stride in x.strides))
        chosen = options("tl_borrow_options", strides=ctypes.addressof(strides))
        dtype = DTYPES.index(x.dtype) + 1
        self.call(
            "tl_tensor_borrow", dtype, shape, x.ndim, x.ctypes.data, chosen, ctypes.byref(out)
        )
        return out.value

    def read(self, tensor: int) -> Array:
        rank = self.tl.tl_tensor_rank(tensor)
        shape = (ctypes.c_int64 * rank).from_address(self.tl.tl_tensor_shape(tensor))[:]
        x = np.empty(math.prod(shape), DTYPES[self.tl.tl_tensor_dtype(tensor) - 1])
        self.call("tl_tensor_to_data", tensor, x.ctypes.data, x.nbytes)
        return x.reshape(shape)

    def read_output(self, output: Any) -> Array | list[Array] | None:
        if output.sequence:
            count = self.tl.tl_sequence_count(output.sequence)
            return [self.read(self.tl.tl_sequence_at(output.sequence, i)) for i in range(count)]
        return self.read(output.tensor) if output.tensor else None

    def run(self, file: bytes, inputs: dict[str, Array], flags: int = 0) -> list[Any]:
        """Loads the model and gives all its outputs."""
        with ExitStack() as cleanups:
            model = ctypes.c_void_p()
            chosen = options("tl_model_options", flags=flags)
            self.call("tl_model_load_bytes", file, len(file), chosen, ctypes.byref(model))
            cleanups.callback(self.tl.tl_model_destroy, model)
            given = (STRUCTS["tl_model_input"] * len(inputs))()
            for entry, (name, x) in zip(given, inputs.items(), strict=True):
                entry.name, entry.tensor = name.encode(), self.borrow(x)
                cleanups.callback(self.tl.tl_tensor_destroy, entry.tensor)
            outputs = (STRUCTS["tl_model_output"] * self.tl.tl_model_output_count(model))()
            # A node with a seed starts its series again, as it does in a new session of a peer.
            self.call("tl_context_seed", 0, 0)
            self.call("tl_model_run", model, given, len(given), outputs, len(outputs))
            for output in outputs:
                cleanups.callback(self.tl.tl_tensor_destroy, output.tensor)
                cleanups.callback(self.tl.tl_sequence_destroy, output.sequence)
            return [self.read_output(output) for output in outputs]

    def live_handles(self) -> int:
        counts = STRUCTS["tl_live_counts"](size=ctypes.sizeof(STRUCTS["tl_live_counts"]))
        assert self.tl.tl_runtime_live_counts(self.runtime, ctypes.byref(counts)) == 0
        return int(counts.tensors + counts.objects)
