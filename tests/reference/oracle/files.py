"""Checks that Tenlane reads what Python's libraries write, and that they read what it writes.

Usage: files.py LIBTENLANE_SO
"""

import itertools
import os
import sys
import tempfile
import unittest
from ctypes import byref, c_int64, c_void_p
from pathlib import Path

import numpy as np
import torch
from check import DTYPE_OF_CODE, array, struct
from expect import DTYPE_CODES, DTYPES
from headers import CONSTANTS, Library
from huggingface_hub import save_torch_state_dict
from safetensors import safe_open
from safetensors.torch import load_file, save_file

SHAPES = [(), (0,), (2, 0, 3), (7,), (3, 5), (2, 1, 3, 1, 2, 1, 2, 3)]
METADATA = {"format": "pt", 'é"\\\n': "重\t😀", "": ""}
READ, MAP = (byref(struct("tl_load_options", flags=f)) for f in (0, CONSTANTS["TL_LOAD_MAP"]))

library = Library(Path(sys.argv.pop(1)))
runtime, context = c_void_p(), c_void_p()
library.tl_runtime_create(None, None, byref(runtime))
library.tl_context_create(runtime, None, None, byref(context))


def call(function: str, *arguments: object) -> None:
    encoded = (value.encode() if isinstance(value, str) else value for value in arguments)
    if getattr(library, f"tl_{function}")(context, *encoded) != 0:
        raise ValueError(library.tl_context_error(context).decode())


def create(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(function, *arguments, byref(handle))
    return handle


def to_tenlane(x: torch.Tensor) -> c_void_p:
    dtype, shape = CONSTANTS[DTYPE_CODES[x.dtype]], array(c_int64, x.shape)
    return create("tensor_from_data", dtype, shape, x.dim(), x.data_ptr(), x.nbytes)


def from_tenlane(handle: c_void_p) -> torch.Tensor:
    sizes = c_int64 * library.tl_tensor_rank(handle)
    shape = [*sizes.from_address(library.tl_tensor_shape(handle))]
    x = torch.empty(shape, dtype=DTYPE_OF_CODE[library.tl_tensor_dtype(handle)])
    call("tensor_to_data", handle, x.data_ptr(), x.nbytes)
    return x


def tensors_of(bundle: c_void_p) -> dict[str, torch.Tensor]:
    count = library.tl_bundle_count(bundle)
    names = (library.tl_bundle_name(bundle, index) for index in range(count))
    return {name.decode(): from_tenlane(create("bundle_get", bundle, name)) for name in names}


def metadata_of(bundle: c_void_p) -> dict[str, str]:
    count = library.tl_bundle_metadata_count(bundle)
    keys = (library.tl_bundle_metadata_key(bundle, index) for index in range(count))
    return {key.decode(): library.tl_bundle_metadata(bundle, key).decode() for key in keys}


def assert_same(actual: object, expected: object) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Interchange(unittest.TestCase):
    def setUp(self) -> None:
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        torch.manual_seed(0)
        self.tensors = {
            f'{dtype}/{shape} é重😀"\\\n': (torch.randn(shape) * 40).trunc().to(dtype)
            for dtype, shape in itertools.product(DTYPES, SHAPES)
        }
        self.arrays = [x for x in self.tensors.values() if x.dtype != torch.bfloat16]

    def test_reads_safetensors(self) -> None:
        lacking = {
            str(dtype): torch.zeros(3, dtype=dtype)
            for dtype in (torch.float8_e4m3fn, torch.uint16, torch.uint64, torch.complex64)
        }
        save_file(self.tensors | lacking, "f", METADATA)
        for options in (READ, MAP):
            bundle = create("bundle_load", "f", options)
            assert_same(tensors_of(bundle), self.tensors)
            self.assertEqual(metadata_of(bundle), METADATA)
            self.assertEqual(library.tl_bundle_skipped_count(bundle), len(lacking))

    def test_reads_shards(self) -> None:
        save_torch_state_dict(self.tensors, ".", max_shard_size=600)
        self.assertGreater(len(list(Path().glob("*.safetensors"))), 2)
        for path, options in (("model.safetensors.index.json", READ), (".", MAP)):
            assert_same(tensors_of(create("bundle_load", path, options)), self.tensors)

    def test_writes_safetensors(self) -> None:
        bundle = create("bundle_create")
        call("bundle_save", bundle, "f", None)
        self.assertEqual(load_file("f"), {})
        for name, x in self.tensors.items():
            call("bundle_add", bundle, name, to_tenlane(x))
        for key, value in METADATA.items():
            call("bundle_set_metadata", bundle, key, value)
        call("bundle_save", bundle, "f", None)
        assert_same(load_file("f"), self.tensors)
        with safe_open("f", "pt") as file:
            self.assertEqual(file.metadata(), METADATA)

    def test_reads_npy(self) -> None:
        cases = itertools.product(self.arrays, (1, 2, 3), ("<", ">"), ("C", "F"), (READ, MAP))
        for index, (x, version, byte_order, order, options) in enumerate(cases):
            stored = x.numpy().astype(x.numpy().dtype.newbyteorder(byte_order), order=order)
            with Path(str(index)).open("wb") as file:
                np.lib.format.write_array(file, stored, (version, 0))
            assert_same(from_tenlane(create("npy_load", str(index), options)), x)

    def test_writes_npy(self) -> None:
        for x in self.arrays:
            call("npy_save", to_tenlane(x), "f.npy", None)
            assert_same(torch.from_numpy(np.load("f.npy")), x)

    def test_names_other_formats(self) -> None:
        torch.save(self.tensors, "zip.pt")
        torch.save(self.tensors, "old.pt", _use_new_zipfile_serialization=False)
        np.savez("arrays.npz", x=np.zeros(3))
        np.save("objects.npy", np.array([{}]))
        np.save("records.npy", np.zeros(2, dtype=[("a", "f4"), ("b", "i2")]))
        for function, path, message in (
            ("bundle_load", "zip.pt", "PyTorch pickle"),
            ("bundle_load", "old.pt", "old PyTorch checkpoint"),
            ("npy_load", "arrays.npz", "npz archive"),
            ("npy_load", "objects.npy", "pickled"),
            ("npy_load", "records.npy", "structured"),
        ):
            with self.assertRaisesRegex(ValueError, message):
                create(function, path, READ)


if __name__ == "__main__":
    unittest.main()
