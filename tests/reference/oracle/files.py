"""Checks that Tenlane reads what Python's libraries write, and that they read what it writes.

Usage: files.py LIBTENLANE_SO
"""

import itertools
import os
import sys
import tempfile
import unittest
from ctypes import addressof, byref, c_bool, c_double, c_int64, c_uint64, c_void_p, string_at
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from check import DTYPE_OF_CODE, array, struct
from expect import DTYPE_CODES, DTYPES
from headers import CONSTANTS, STRUCTS, Library
from huggingface_hub import save_torch_state_dict
from quantized import FORMATS, expanded
from safetensors import safe_open
from safetensors.torch import load_file, save_file

SHAPES = [(), (0,), (2, 0, 3), (7,), (3, 5), (2, 1, 3, 1, 2, 1, 2, 3)]
METADATA = {"format": "pt", 'é"\\\n': "重\t😀", "": ""}
LAST_NAMED_GGML_TYPE = 41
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


def typed_metadata(bundle: c_void_p, key: str) -> Any:
    address = library.tl_bundle_typed_metadata(bundle, key.encode())
    value = STRUCTS["tl_metadata"].from_address(address)
    item_types = {"INT": c_int64, "UINT": c_uint64, "FLOAT": c_double, "BOOL": c_bool}
    if value.type == CONSTANTS["TL_METADATA_STRING"]:
        pairs = (c_uint64 * 2 * value.count).from_address(value.items)
        items = [string_at(text, length) for text, length in pairs]
    else:
        (item,) = (t for n, t in item_types.items() if CONSTANTS[f"TL_METADATA_{n}"] == value.type)
        items = [*(item * value.count).from_address(value.items)]
    return items if value.is_array else items[0]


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

    def test_writes_checkpoints_and_restores_what_python_saves_again(self) -> None:
        step, weight = c_int64(-7), to_tenlane(torch.eye(3))
        fields: dict[bytes, dict[str, object]] = {
            b"weight": {"tensor": weight},
            b"generator": {"generator": context},
            b"step": {"integer": addressof(step)},
            b"workers": {"setting": b"2"},
        }
        entry = STRUCTS["tl_checkpoint_entry"]
        entries = array(entry, [entry(name=name, **field) for name, field in fields.items()])
        call("context_seed", 5, 6)
        call("checkpoint_save", entries, len(entries), "f", None)
        saved = load_file("f")
        numbers = {"generator": torch.tensor([5, 6, 0]), "step": torch.tensor(-7)}
        assert_same(saved, {"weight": torch.eye(3), **numbers})
        with safe_open("f", "pt") as file:
            metadata = file.metadata()
        self.assertEqual(metadata, {"tenlane.checkpoint": "1", "workers": "2"})

        save_file({name: 2 * x for name, x in saved.items()}, "edited", metadata)
        call("checkpoint_restore", entries, len(entries), "edited")
        assert_same((from_tenlane(weight), step.value), (2 * torch.eye(3), -14))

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


class Gguf(unittest.TestCase):
    def setUp(self) -> None:
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        numbers = np.random.default_rng(0)
        kinds = gguf.GGMLQuantizationType
        self.plain = {
            f"{dtype}/{shape} é": (numbers.standard_normal(shape) * 40).astype(dtype)
            for dtype in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
            for shape in [(7,), (3, 5), (2, 1, 3, 4)]
        }
        self.raw = {
            kind.name: numbers.integers(0, 256, (2, 3, 4 * size), np.uint8)
            for kind, (elements, size) in gguf.GGML_QUANT_SIZES.items()
            if elements > 1 or kind == kinds.BF16
        }
        self.values: dict[str, Any] = {
            f"{sign}INT{bits}": [int(limits.min), int(limits.max)]
            for sign, code in (("", "i"), ("U", "u"))
            for bits in (8, 16, 32, 64)
            for limits in [np.iinfo(f"{code}{bits // 8}")]
        }
        self.values |= {"FLOAT32": [0.25, float(np.float32(1e-5))], "FLOAT64": [-np.inf, 0.1]}
        self.values |= {"BOOL": [False, True], "STRING": [b"", "重😀".encode(), b"a\0\xff"]}

    def write(self, path: str, alignment: int = 0, **options: Any) -> None:
        writer = gguf.GGUFWriter(path, "llama", **options)
        if alignment:
            writer.add_custom_alignment(alignment)
        for name, items in self.values.items():
            kind = gguf.GGUFValueType[name]
            writer.add_key_value(name, items[-1], kind)
            writer.add_key_value(f"{name}s", items, gguf.GGUFValueType.ARRAY, kind)
        for name, x in self.plain.items():
            writer.add_tensor(name, x)
        for name, x in self.raw.items():
            writer.add_tensor(name, x, raw_dtype=gguf.GGMLQuantizationType[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def check_blocks(self, bundle: c_void_p, name: str) -> None:
        kind = gguf.GGMLQuantizationType[name]
        self.assertEqual(library.tl_bundle_block_format(bundle, name.encode()), kind)
        self.assertEqual(library.tl_block_format_name(kind).decode(), name)
        sizes = (library.tl_block_elements(kind), library.tl_block_bytes(kind))
        self.assertEqual(sizes, gguf.GGML_QUANT_SIZES[kind])
        blocks = create("bundle_get_blocks", bundle, name)
        y = from_tenlane(create("dequantize", blocks, kind, CONSTANTS["TL_F32"]))
        expected = expanded(torch.from_numpy(self.raw[name]), name)
        assert_same(y.isnan(), expected.isnan())
        assert_same(*(x.masked_fill(x.isnan(), 0).view(torch.int32) for x in (y, expected)))

    def check(self, path: str, options: object) -> None:
        bundle = create("bundle_load", path, options)
        self.assertEqual(metadata_of(bundle)["general.architecture"], "llama")
        for name, items in self.values.items():
            self.assertEqual(typed_metadata(bundle, name), items[-1])
            self.assertEqual(typed_metadata(bundle, f"{name}s"), items)
        for name, x in self.plain.items():
            assert_same(from_tenlane(create("bundle_get", bundle, name)), torch.from_numpy(x))
        for name, x in self.raw.items():
            if name in FORMATS:
                self.check_blocks(bundle, name)
            elif name == "BF16":
                y = from_tenlane(create("bundle_get", bundle, name))
                self.assertEqual(y.dtype, torch.bfloat16)
                assert_same(y.view(torch.uint8), torch.from_numpy(x))
            else:
                is_named = gguf.GGMLQuantizationType[name] <= LAST_NAMED_GGML_TYPE
                with self.assertRaisesRegex(
                    ValueError, f"is {name}," if is_named else "GGML's type"
                ):
                    create("bundle_get", bundle, name)

    def test_reads_gguf(self) -> None:
        for alignment, options in itertools.product((0, 8, 4096), (READ, MAP)):
            self.write(f"{alignment}-{id(options)}", alignment)
            self.check(f"{alignment}-{id(options)}", options)

    def test_reads_split_gguf_from_any_shard(self) -> None:
        for alignment, small_first_shard in itertools.product((0, 8, 256), (False, True)):
            stem = f"{alignment}{small_first_shard}"
            self.write(stem, alignment, split_max_tensors=16, small_first_shard=small_first_shard)
            shards = sorted(Path().glob(f"{stem}-*.gguf"))
            self.assertGreater(len(shards), 2)
            for shard, options in zip(shards, itertools.cycle((READ, MAP))):
                self.check(str(shard), options)

    def test_refuses_big_endian_gguf(self) -> None:
        self.raw = {}
        self.write("f", endianess=gguf.GGUFEndian.BIG)
        with self.assertRaisesRegex(ValueError, "big-endian"):
            create("bundle_load", "f", READ)


if __name__ == "__main__":
    unittest.main()
